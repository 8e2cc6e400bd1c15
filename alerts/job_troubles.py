"""What is wrong with a job, in the words of an alert."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime

import sqlalchemy as sa

from alerts.alert import Alert, key_of
from onebeat import runtime
from onebeat.errors import Unreachable
from onebeat.jobs import catalog, model, report, stored, troubles
from onebeat.jobs.rescue import Rescuer
from onebeat.jobs.schedules import load_to_watch
from onebeat.jobs.troubles import Trouble

OVERDUE = model.OVERDUE
KINDS = {
    model.FAILED: "onebeat_job_failed",
    model.CRASHED: "onebeat_job_crashed",
    model.TIMED_OUT: "onebeat_job_timed_out",
    model.IN_DOUBT: "onebeat_job_in_doubt",
    model.OVERDUE: "onebeat_job_overdue",
    model.STUCK: "onebeat_job_stuck",
}
_TITLES = {
    model.FAILED: "Job {job} failed{times}",
    model.CRASHED: "Job {job} crashed",
    model.TIMED_OUT: "Job {job} ran past its time limit",
    model.IN_DOUBT: "Job {job} may not have run",
    model.OVERDUE: "Job {job} is overdue",
    model.STUCK: "Job {job} is still running, long after its window",
}
_OF_MANY = {
    model.FAILED: "failed",
    model.CRASHED: "crashed",
    model.TIMED_OUT: "ran past their time limit",
    model.IN_DOUBT: "may not have run",
    model.OVERDUE: "are overdue",
    model.STUCK: "are still running, long after their window",
}
_ALL_OF = "{task}[*]"
_MOST_ALONE = 3
"""When more of one task's entries have the same trouble, one alert stands for them all."""
_GATHER_FOR = 10.0
_COUNTED, _NAMED = 100_000, 5
_LATEST_RUNS = 20


def find(current: runtime.Runtime) -> list[Trouble]:
    """The troubles that people should hear of. May raise `Unavailable`."""
    current.part(Rescuer).rescue_stale_runs()
    now = current.redis.fresh_now()
    found = current.ledger.read(lambda db: troubles.find(db, now))
    # A check that fails raises an alert of its own.
    checks = {f"checks.{name}" for name in current.settings.checks}
    return [each for each in found if not (each.kind == model.FAILED and each.job.name in checks)]


def review(
    current: runtime.Runtime, found: Sequence[Trouble], firing: Collection[str], held_up: bool
) -> tuple[list[Alert], list[str]]:
    """The alerts to raise, and which of the `firing` keys to resolve. May raise `Unavailable`.

    `held_up` is whether a missing worker or store explains why jobs are overdue.
    """
    by_task: dict[tuple[str, str], list[Trouble]] = {}
    for each in found:
        by_task.setdefault((each.kind, each.job.task), []).append(each)
    now, alerts = current.redis.now(), []
    standing = {key_of(KINDS[each.kind], each.job.shown) for each in found}
    grouped = set()
    for (kind, task), its in by_task.items():
        key = key_of(KINDS[kind], _ALL_OF.format(task=task))
        # Once made, a group stays down to two, so that a count that wavers is not news each time.
        if is_group := len(its) > (1 if key in firing else _MOST_ALONE):
            standing.add(key)
            grouped.add((kind, task))
        news = [each for each in its if not _is_explained(each, held_up)]
        if not news or _may_have_just_begun(news, now):
            continue
        if not is_group:
            alerts += [alert(e) for e in news if key_of(KINDS[kind], e.job.shown) not in firing]
        elif key not in firing:
            alerts.append(_alert_for_many(current, its))
    over = [key for key in firing if key not in standing]
    return alerts, _outside(current, over, grouped) if grouped else over


def alert(trouble: Trouble) -> Alert:
    """May raise `Unavailable`."""
    kind, job, cause, since = trouble
    times = f" {job.failures} times in a row" if job.failures > 1 else ""
    if kind == model.OVERDUE:
        body = f"Overdue since {_spell(since)}: {cause}."
    elif kind == model.STUCK:
        body = f"It started at {_spell(since)}, and {cause}."
    else:
        first = f"It has been failing since {_spell(since)}. " if times else ""
        body = f"{cause}\n{first}{_sequel(trouble)}`onebeat history --jobs` shows the job's runs."
    labels = {"job": job.shown, "task": job.task}
    title = _TITLES[kind].format(job=job.shown, times=times)
    return Alert(KINDS[kind], job.shown, title, body, labels=labels)


def _is_explained(trouble: Trouble, held_up: bool) -> bool:
    """Whether another alert names its cause, which this one would only bury."""
    if trouble.kind != model.FAILED:
        return held_up and trouble.kind == OVERDUE
    is_guard = trouble.job.task == "reconcile.run" and trouble.cause.startswith("GuardStopped")
    return is_guard or Unreachable.WORDS in trouble.cause


def _may_have_just_begun(its: Sequence[Trouble], now: float) -> bool:
    """The first few stored entries to fail wait for the rest, unless they could recover unseen."""
    until = min(each.since for each in its) + _GATHER_FOR
    return now < until and all(
        each.job.source in stored.SOURCES
        and load_to_watch(each.job.schedule).after(each.job.queued_due) > until + _GATHER_FOR
        for each in its
    )


def _alert_for_many(current: runtime.Runtime, its: Sequence[Trouble]) -> Alert:
    """`its` are of one kind and task, and may be only the first of many more."""
    kind, job, cause, since = min(its, key=lambda each: each.since)
    counted = current.ledger.read(lambda db: troubles.count_failing(db, job.task, kind, _COUNTED))
    count = max(counted, len(its))
    is_cut_short = count >= _COUNTED or (count > counted and count >= troubles.MOST // 2)
    title = f"{'At least ' * is_cut_short}{count:,} entries of {job.task} {_OF_MANY[kind]}"
    names = ", ".join(sorted(each.job.shown for each in its)[:_NAMED])
    body = (
        f"Since {_spell(since)}. The first was {job.shown}: {cause}\n"
        f"Among them: {names}. That is the count so far, and no alert follows if it grows. "
        "`onebeat status` shows more."
    )
    subject = _ALL_OF.format(task=job.task)
    return Alert(KINDS[kind], subject, title, body, labels={"job": subject, "task": job.task})


def _outside(
    current: runtime.Runtime, keys: Sequence[str], grouped: Collection[tuple[str, str]]
) -> list[str]:
    """`keys`, less those whose jobs are in trouble still, and were left out of a large group."""
    stems = {key_of(KINDS[kind], "x")[:-1]: kind for kind, _ in grouped}
    meant = {
        key: (kind, key.removeprefix(stem))
        for key in keys
        for stem, kind in stems.items()
        if key.startswith(stem)
    }

    def still_troubled(db: sa.Connection) -> set[tuple[str, str]]:
        known = catalog.read(db, {name for _, name in meant.values()}).values()
        return {(e.kind, e.job.name) for e in troubles.of(db, list(known), current.redis.now())}

    troubled = current.ledger.read(still_troubled) if meant else ()
    return [key for key in keys if meant.get(key) not in troubled]


def _sequel(trouble: Trouble) -> str:
    job = trouble.job
    if job.mode == model.PLAIN:
        return ""
    if job.mode == model.SAFE:
        return "The window will be tried again. "
    # Someone has to settle its span, and later runs may have begun.
    for run in runtime.current().ledger.read(lambda db: report.runs(db, job.shown, _LATEST_RUNS)):
        if run.outcome == trouble.kind:
            return f"{_spell(run.window_start)} to {_spell(run.window)} will not be repeated. "
    return "The window will not be repeated. "


def _spell(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M:%S} UTC"
