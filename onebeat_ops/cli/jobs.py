"""`run`, `approve`, `pause` and `resume`."""

import contextlib
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from onebeat_ops.cli import options, terminal
from onebeat_ops.cli.mistakes import Failure, Mistake, refusing
from onebeat_ops.cli.options import examples

if TYPE_CHECKING:
    from onebeat.runtime import Runtime
    from onebeat.settings import Settings

_job = click.argument("job", type=options.name)


@click.command(
    epilog=examples("run reconcile --dry-run", "run low_credits --force", "-A shop run invoices")
)
@_job
@click.option("--force", is_flag=True, help="Run a finished window again, or a paused job.")
@click.option("--dry-run", is_flag=True, help="Show what it would do, and do nothing.")
@click.option(
    "--wait",
    type=click.FloatRange(1, 86400),
    default=60,
    metavar="SECONDS",
    show_default=True,
    help="How long a worker has to start one of the app's jobs.",
)
@options.as_json
def run(job: str, force: bool, dry_run: bool, wait: float, as_json: bool) -> None:
    """Run a job now, and show its outcome.

    Reconcile and the checks run here, and the app's own jobs on a worker. A job with windows is
    skipped if this window's run is done or under way. Exits 0 if it ran or was skipped.
    """
    runtime = options.start(tell_outages=True)
    settings = runtime.settings
    check = next((n for n in (job, job.removeprefix("checks.")) if n in settings.checks), None)
    if not check and job not in ("reconcile", "reconcile.run"):
        if dry_run:
            raise Mistake(f"--dry-run is for reconcile and the checks{_hint(job, settings)}")
        _run_on_a_worker(runtime, job, force, wait, as_json)
        return
    with _one_message():
        if not dry_run:
            _record_run(f"checks.{check}" if check else "reconcile.run")
            _show(_run_check(check, settings, force) if check else _pass(settings, force), as_json)
        elif check:
            _preview_check(check, settings, as_json)
        else:
            _preview_pass(as_json)


@click.command(epilog=examples("run reconcile --dry-run", "approve"))
@options.as_json
def approve(as_json: bool) -> None:
    """Let through the reconcile pass that the guard stopped.

    Approves the sandboxes that were missing in that pass and no others, then makes a pass. Each
    row still changes only after two 404s a period apart.
    """
    runtime = options.start()
    from onebeat_ops import actions
    from reconcile import hosting

    hosting.job(runtime.settings)  # A mistake in the settings must not leave half of this done.
    count = actions.approve(options.request()).detail
    if not count:
        _show({"outcome": "skipped", "reason": "no pass is waiting for approval"}, as_json)
        return
    if not as_json:
        terminal.say(f"Missing sandboxes approved: {count:,}.")
    with _one_message():
        _show(_pass(runtime.settings, force=True) | {"approved": count}, as_json)


@click.command(epilog=examples("pause reconcile", "pause billing.meter_usage"))
@_job
@options.as_json
def pause(job: str, as_json: bool) -> None:
    """Start no more runs of a job, on any replica.

    JOB is `reconcile`, a check, a schedule's entry or a task. A run under way goes on.
    """
    _switch(job, "paused", as_json)


@click.command(epilog=examples("resume reconcile"))
@_job
@options.as_json
def resume(job: str, as_json: bool) -> None:
    """Let a paused job run again."""
    _switch(job, "resumed", as_json)


def _switch(job: str, outcome: str, as_json: bool) -> None:
    options.start()
    from onebeat_ops import actions

    change = actions.pause if outcome == "paused" else actions.resume
    with refusing(actions.Refused):
        names = change(options.request(), job).detail
    if as_json:
        terminal.show_json({"outcome": outcome, "jobs": names})
    else:
        for name in names:
            terminal.say(f"{outcome.capitalize()} {name}.")


def _hint(job: str, settings: "Settings", otherwise: str = "") -> str:
    from onebeat.settings.sections import suggest

    known = ["reconcile"] * (settings.reconcile is not None) + list(settings.checks)
    return (
        suggest(job, known) or otherwise or f"; the settings have {', '.join(known[:20]) or 'none'}"
    )


def _record_run(job: str) -> None:
    from onebeat_ops import actions

    asked = actions.Result("done", f"Asked for a run of {job}.")
    actions.once(options.request(), "run", job, lambda: asked, needs_ledger=False)


def _run_on_a_worker(runtime: "Runtime", job: str, force: bool, wait: float, as_json: bool) -> None:
    from onebeat.durations import spell
    from onebeat.jobs import launch
    from onebeat_ops import actions

    try:
        owed = actions.run_now(options.request(), job, force, wait).detail
    except actions.Refused as error:
        if isinstance(error.__cause__, launch.NoSuchJob):
            hint = _hint(job, runtime.settings, error.__cause__.hint)
            raise Mistake(f"there is no job named {job!r:.100}{hint}") from None
        raise Mistake(error) from None
    tell = None if as_json else lambda state: terminal.say(f"{state.capitalize()}...")
    run = launch.wait(runtime, owed, tell)
    if as_json:
        terminal.show_json(run)
    elif run.outcome == "skipped":
        _show({"outcome": "skipped", "reason": run.error}, as_json)
    elif run.outcome == "succeeded":
        terminal.say(f"{run.job} succeeded on {run.worker} in {spell(run.duration or 0)}.")
    elif run.outcome == "sent":
        terminal.say(f"{run.job} went to a worker that reports no outcome.")
    if run.outcome not in ("succeeded", "skipped", "sent"):
        where = f" on {run.worker}" if run.worker else ""
        raise Failure(f"{run.job} {run.outcome}{where}" + (f": {run.error}" if run.error else ""))


@contextlib.contextmanager
def _one_message() -> Iterator[None]:
    from alerts.checks import CheckError
    from reconcile.errors import PassFailed

    try:
        yield
    except (CheckError, PassFailed, TimeoutError) as error:
        raise Failure(error) from None


def _run_check(name: str, settings: "Settings", force: bool) -> dict[str, Any]:
    from alerts import checks
    from onebeat import jobs

    # The other checks' secrets need not be at hand.
    [job] = checks.jobs(settings.model_copy(update={"checks": {name: settings.checks[name]}}))
    return jobs.run(job, force)


def _pass(settings: "Settings", force: bool) -> dict[str, Any]:
    from onebeat import jobs
    from reconcile import hosting

    with terminal.progress() as progress:
        return jobs.run(hosting.job(settings, progress), force)


def _show(result: dict[str, Any], as_json: bool) -> None:
    from onebeat.jobs import rules

    if as_json:
        terminal.show_json(result)
    elif result["outcome"] == "skipped":
        hint = " Use --force to run it again." if result["reason"] == rules.DONE else ""
        terminal.say(f"Skipped: {result['reason']}.{hint}")
    else:
        facts = {name: value for name, value in result.items() if name not in ("outcome", "window")}
        terminal.say(f"Ran the window of {result['window']} ({terminal.figures(facts)}).")


def _preview_check(name: str, settings: "Settings", as_json: bool) -> None:
    from alerts import checks

    found = checks.verify(settings, name)
    if as_json:
        terminal.show_json({"outcome": "previewed", **found})
        return
    alerts = found.pop("alerts")
    fields = ("kind", "subject", "severity", "title")
    rows = [[alert.get(field, "-") for field in fields] for alert in alerts]
    terminal.table([field.upper() for field in fields], rows, "It finds nothing to raise.")
    if found.get("rows", 0) > len(rows):
        terminal.say(f"These are the first {len(rows)}.")
    terminal.say(f"Nothing was raised ({terminal.figures(found)}).")


def _preview_pass(as_json: bool) -> None:
    from reconcile import passes

    with terminal.progress() as progress:
        report = passes.preview(progress)
    if as_json:
        terminal.show_json({"outcome": "previewed", **asdict(report)})
        return
    rows: list[tuple[str, ...]]
    rows = [(c.row_id, c.sandbox_id, c.old, c.new, c.outcome) for c in report.changes]
    rows += [("-", name, "-", "-", "alive, and has no row") for name in report.orphans]
    rows += [("-", name, "-", "-", f"skipped: {why}") for name, why in report.skipped.items()]
    headings = "ROW", "SANDBOX", "FROM", "TO", "OUTCOME"
    terminal.table(headings, rows, "The table and the provider agree.")
    if any(change.outcome == "waiting" for change in report.changes):
        terminal.say("A waiting row changes after a second 404, a period after the first.")
    if report.stop:
        terminal.say(f"The guard would stop this pass: {report.stop}. See `onebeat approve`.")
    facts = {k: value for k, value in report.summary().items() if k not in ("changed", "stop")}
    terminal.say(f"Nothing was written ({terminal.figures(facts)}).")
