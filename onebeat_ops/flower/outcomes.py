"""What became of the latest presses, as the ledger has it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from onebeat.durations import spell
from onebeat.jobs import control, model, report
from onebeat.jobs.report import RunStatus
from onebeat.runtime import Runtime
from onebeat_ops import answers
from onebeat_ops.answers import Action, Delivery
from onebeat_ops.flower import presses

# A worker that starts a press at the last moment needs some time to record that.
_GRACE = 5.0
_ARRIVED = "delivered", "digested"


class Outcome(NamedTuple):
    word: str
    tone: Literal["success", "warning", "danger", "secondary"]
    """One of Bootstrap's colours. "secondary" is for what has yet to end."""
    lines: Sequence[str] = ()


def latest(runtime: Runtime, limit: int, obstacles: Sequence[str]) -> list[tuple[Action, Outcome]]:
    """`obstacles` are what would keep a press waiting, such as that no worker is alive."""
    return [
        (press, _outcome(runtime, press, obstacles))
        for press in answers.activity(runtime, limit, via=presses.VIA)
    ]


def _outcome(runtime: Runtime, press: Action, obstacles: Sequence[str]) -> Outcome:
    if press.action == presses.PREVIEW:
        return _of_preview(press)
    if not press.result_id:
        return Outcome("unknown", "warning", [press.words])
    find = _find_alert if press.action == presses.TEST_ALERT else _find_run
    if found := find(runtime, press, press.result_id):
        return found
    doubt = [press.words] if press.outcome == "unknown" else []
    within = spell(control.START_WITHIN)
    if not _is_late(runtime, press):
        hope = f"It may have gone, and can still start. It expires {within} after the press."
        return Outcome("waiting", "secondary", [*doubt, *obstacles, hope] if obstacles else doubt)
    lines = [*doubt, f"No worker reported it within {within}, and none will start it now."]
    if press.action == presses.TEST_ALERT:
        lines.append("This is also how it ends if an acknowledged test alert held it back.")
    return Outcome("expired", "danger", lines)


def _is_late(runtime: Runtime, press: Action) -> bool:
    return runtime.redis.now() > press.at + control.START_WITHIN + _GRACE


def _of_preview(press: Action) -> Outcome:
    lines = press.words.splitlines()
    if press.outcome == "done":
        return Outcome("previewed", "success", lines)
    if press.outcome == "unchanged":
        return Outcome("problem", "danger", lines)
    if press.token in presses.previewing:
        return Outcome("running", "secondary")
    return Outcome("unknown", "warning", ["It began, and no end has been recorded."])


def _find_run(runtime: Runtime, press: Action, run_id: str) -> Outcome | None:
    run = runtime.ledger.read(lambda db: report.run(db, press.target, run_id))
    if not run and _is_late(runtime, press):
        return Outcome("unknown", "warning", ["It is not among the job's latest runs."])
    return _of_run(run) if run and run.outcome != model.QUEUED else None


def _of_run(run: RunStatus) -> Outcome:
    figures = ", ".join(f"{name}: {value}" for name, value in run.figures.items())
    lines = [line for line in (run.error, figures) if line]
    if not run.has_ended:
        return Outcome(run.outcome, "secondary", lines)
    if run.outcome == model.SENT:
        return Outcome("sent", "warning", ["It went to a worker that reports no outcome."])
    if run.outcome != "succeeded":
        return Outcome(run.outcome, "warning" if run.outcome == model.SKIPPED else "danger", lines)
    if run.job == "reconcile.run" and run.figures.get("skipped"):
        why = (
            "Some sandboxes were skipped, as their lookups failed or gave an unknown state. "
            "A preview names them."
        )
        return Outcome("incomplete", "danger", [why, *lines])
    if run.figures.get("up") is False:
        return Outcome("down", "danger", lines)
    return Outcome("succeeded", "success", lines)


def _find_alert(runtime: Runtime, press: Action, alert_id: str) -> Outcome | None:
    if found := answers.accepted.read(runtime, [alert_id]):
        return _of_deliveries(found[0].deliveries)
    for held in answers.silenced(runtime, presses.KIND, presses.SUBJECT, since=press.at):
        if held.first_at <= press.at + control.START_WITHIN:
            return Outcome("silenced", "warning", [f"A silence held it back: {held.reason}"])
    return None


def _of_deliveries(deliveries: Sequence[Delivery]) -> Outcome:
    owed = [each for each in deliveries if each.state not in _ARRIVED]
    lines = [
        f"{each.channel}: {each.state}" + (f", {each.error}" if each in owed and each.error else "")
        for each in deliveries
    ]
    if not deliveries:
        return Outcome("not delivered", "danger", ["No route leads it to a channel."])
    if not owed:
        return Outcome("delivered", "success", lines)
    if any(each.state == "failed" for each in owed):
        return Outcome("failed", "danger", lines)
    if any(each.state == "pending" and each.failures for each in owed):
        return Outcome("failing", "danger", lines)
    if any(each.state == "pending" for each in owed):
        return Outcome("sending", "secondary", lines)
    return Outcome("not delivered", "warning", lines)
