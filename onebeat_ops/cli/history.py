"""`history`."""

from typing import TYPE_CHECKING

import click

from onebeat.durations import spell
from onebeat_ops.cli import options, terminal
from onebeat_ops.cli.mistakes import Mistake, refusing
from onebeat_ops.cli.options import examples
from onebeat_ops.cli.terminal import moment

if TYPE_CHECKING:
    from onebeat.runtime import Runtime
    from onebeat_ops.answers import Accepted, Silenced


@click.command(
    epilog=examples(
        "history",
        "history low_credits --subject 42",
        "history --jobs reconcile",
        "history --reconcile --limit 200",
    )
)
@click.argument("name", metavar="[KIND|JOB]", required=False, type=options.name)
@options.subject
@click.option("--jobs", is_flag=True, help="Show the runs of jobs.")
@click.option("--reconcile", is_flag=True, help="Show reconcile's writes to your table.")
@click.option("--limit", type=options.LIMIT, default=50, show_default=True, help="How many rows.")
@options.as_json
def history(
    name: str | None, subject: str | None, jobs: bool, reconcile: bool, limit: int, as_json: bool
) -> None:
    """List what was sent and held back, the newest first."""
    if reconcile and (jobs or name):
        raise Mistake("--reconcile goes with neither --jobs nor a name")
    if subject and (jobs or not name):
        raise Mistake("--subject needs a kind, as in `onebeat history low_credits --subject 42`")
    runtime = options.start()
    if reconcile:
        _writes(runtime, limit, as_json)
    elif jobs:
        _runs(runtime, name, limit, as_json)
    else:
        _alerts(runtime, name, subject, limit, as_json)


def delivered(alert: "Accepted") -> str:
    """Where an alert's deliveries stand, such as "delivered: ops, mail; failed: chat"."""
    by_state: dict[str, list[str]] = {}
    for delivery in alert.deliveries:
        state = "waiting" if delivery.state == "pending" else delivery.state
        by_state.setdefault(state, []).append(delivery.channel)
    worst_first = [
        s for s in ("failed", "waiting", "cancelled", "digested", "delivered") if s in by_state
    ]
    return "; ".join(f"{state}: {', '.join(by_state[state])}" for state in worst_first)


def _alerts(
    runtime: "Runtime", kind: str | None, subject: str | None, limit: int, as_json: bool
) -> None:
    from onebeat_ops import answers

    with refusing(ValueError):
        sent = answers.history(runtime, kind, subject, limit)
    held = answers.silenced(runtime, kind, subject, limit)
    if sent and not runtime.redis.up:
        terminal.warn("Redis is down, so the latest repeats may be missing from the counts")
    if as_json:
        terminal.show_json({"alerts": sent, "silenced": held})
        return
    rows = sorted([*map(_sent, sent), *map(_held, held)], key=lambda row: -row[0])[:limit]
    headings = "TIME (UTC)", "WHAT", "KIND", "SUBJECT", "HELD", "CHANNELS", "TITLE"
    terminal.table(headings, [(moment(at), *cells) for at, cells in rows], "There is no alert.")


def _sent(alert: "Accepted") -> tuple[float, tuple[object, ...]]:
    what = "resolved" if alert.is_resolve else alert.severity
    cells = what, alert.kind, alert.subject, f"{alert.repeats:,}", delivered(alert), alert.title
    return alert.accepted_at, cells


def _held(held: "Silenced") -> tuple[float, tuple[object, ...]]:
    return held.last_at, ("silenced", held.kind, held.subject, f"{held.times:,}", "-", held.title)


def _runs(runtime: "Runtime", job: str | None, limit: int, as_json: bool) -> None:
    from onebeat.jobs import report

    with refusing(LookupError):
        runs = runtime.ledger.read(
            lambda db: [
                run
                for name in (report.named(db, job) if job else [None])
                for run in report.runs(db, name, limit)
            ]
        )
    runs = sorted(runs, key=lambda run: -run.started_at)[:limit]
    if as_json:
        terminal.show_json(runs)
        return
    rows = [
        (
            moment(run.started_at),
            run.job,
            moment(run.window),
            run.worker or run.replica or "-",
            "-" if run.duration is None else spell(run.duration),
            run.outcome,
            run.error or terminal.figures(run.figures),
        )
        for run in runs
    ]
    headings = "STARTED (UTC)", "JOB", "WINDOW", "WORKER", "TOOK", "OUTCOME", "DETAIL"
    terminal.table(headings, rows, "No job has run.")


def _writes(runtime: "Runtime", limit: int, as_json: bool) -> None:
    from reconcile import records

    writes = records.audit(runtime.ledger, limit)
    if as_json:
        terminal.show_json(writes)
        return
    fields = "row_id", "sandbox_id", "old", "new", "replica", "outcome"
    rows = [(moment(write["at"]), *(write[field] for field in fields)) for write in writes]
    headings = "TIME (UTC)", "ROW", "SANDBOX", "FROM", "TO", "REPLICA", "OUTCOME"
    terminal.table(headings, rows, "Reconcile has written nothing.")
