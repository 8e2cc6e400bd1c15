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
    from onebeat.settings import Settings

_job = click.argument("job", type=options.name)


@click.command(epilog=examples("run reconcile --dry-run", "run low_credits --force"))
@_job
@click.option("--force", is_flag=True, help="Run a finished window again, or a paused job.")
@click.option("--dry-run", is_flag=True, help="Show what it would do, and do nothing.")
@options.as_json
def run(job: str, force: bool, dry_run: bool, as_json: bool) -> None:
    """Run reconcile or a check, here and now.

    JOB is `reconcile` or a check's name. It takes the same claim as a replica would, so it is
    skipped if this window's run is done or under way. Exits 0 if it ran or was skipped.
    """
    settings = options.start(tell_outages=True).settings
    check = _check_named(job, settings)
    with _one_message():
        if not dry_run:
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
    from reconcile import hosting, records

    hosting.job(runtime.settings)  # A mistake in the settings must not leave half of this done.
    count = records.approve(runtime.ledger)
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
    ledger = options.start().ledger
    from onebeat.jobs import report

    change = report.pause if outcome == "paused" else report.resume
    with refusing(LookupError):
        names = ledger.write(lambda db: change(db, job))
    if as_json:
        terminal.show_json({"outcome": outcome, "jobs": names})
    else:
        for name in names:
            terminal.say(f"{outcome.capitalize()} {name}.")


def _check_named(job: str, settings: "Settings") -> str | None:
    """The check that `job` means, or None if it means reconcile."""
    from onebeat.settings.sections import suggest

    if job in ("reconcile", "reconcile.run"):
        return None
    for name in (job, job.removeprefix("checks.")):
        if name in settings.checks:
            return name
    known = ["reconcile"] * (settings.reconcile is not None) + list(settings.checks)
    hint = suggest(job, known) or f"; the settings have {', '.join(known[:20]) or 'none'}"
    raise Mistake(f"there is no job named {job!r:.100} among reconcile and the checks{hint}")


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
