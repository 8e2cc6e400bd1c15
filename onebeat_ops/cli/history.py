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

_WORST_FIRST = "failed", "waiting", "held", "cancelled", "digested", "delivered"


@click.command(
    epilog=examples(
        "history",
        "history low_credits --subject 42",
        "history --since 7d",
        "history --jobs reconcile",
        "history --reconcile --limit 200",
    )
)
@click.argument("name", metavar="[KIND|JOB]", required=False, type=options.name)
@options.subject
@click.option("--jobs", is_flag=True, help="Show the runs of jobs.")
@click.option("--reconcile", is_flag=True, help="Show reconcile's writes to your table.")
@click.option("--actions", is_flag=True, help="Show what operators did, and who.")
@click.option("--since", type=options.past, metavar="WHEN", help="How long ago, or a time.")
@click.option("--limit", type=options.LIMIT, help="How many rows: 50, or 10,000 with --since.")
@options.as_json
def history(
    name: str | None,
    subject: str | None,
    jobs: bool,
    reconcile: bool,
    actions: bool,
    since: float | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """List what was sent and held back, the newest first."""
    if reconcile and (jobs or name):
        raise Mistake("--reconcile goes with neither --jobs nor a name")
    if actions and (jobs or reconcile or name):
        raise Mistake("--actions goes with neither --jobs, --reconcile nor a name")
    if subject and (jobs or not name):
        raise Mistake("--subject needs a kind, as in `onebeat history low_credits --subject 42`")
    runtime = options.start()
    most = limit or (10_000 if since else 50)
    if reconcile:
        found = _writes(runtime, since or 0, most, as_json)
    elif actions:
        found = _actions(runtime, since or 0, most, as_json)
    elif jobs:
        found = _runs(runtime, name, since or 0, most, as_json)
    else:
        found = _alerts(runtime, name, subject, since or 0, most, as_json)
    if since and found >= most:
        terminal.warn(f"these are the newest {most:,}; `onebeat report` sums up the whole span")


def delivered(alert: "Accepted") -> str:
    """Where an alert's deliveries stand, such as "delivered: ops, mail; failed: chat"."""
    by_state: dict[str, list[str]] = {}
    for delivery in alert.deliveries:
        state = "waiting" if delivery.state == "pending" else delivery.state
        by_state.setdefault(state, []).append(delivery.channel)
    worst_first = [state for state in _WORST_FIRST if state in by_state]
    return "; ".join(f"{state}: {', '.join(by_state[state])}" for state in worst_first)


def _alerts(
    runtime: "Runtime",
    kind: str | None,
    subject: str | None,
    since: float,
    limit: int,
    as_json: bool,
) -> int:
    from onebeat_ops import answers

    with refusing(ValueError):
        sent = answers.history(runtime, kind, subject, limit, since)
    held = answers.silenced(runtime, kind, subject, limit, since)
    if sent and not runtime.redis.up:
        terminal.warn("Redis is down, so the latest repeats may be missing from the counts")
    if as_json:
        terminal.show_json({"alerts": sent, "silenced": held})
        return max(len(sent), len(held))
    rows = sorted([*map(_sent, sent), *map(_held, held)], key=lambda row: -row[0])[:limit]
    headings = "TIME (UTC)", "WHAT", "KIND", "SUBJECT", "HELD", "CHANNELS", "TITLE"
    terminal.table(headings, [(moment(at), *cells) for at, cells in rows], "There is no alert.")
    return len(rows)


def _sent(alert: "Accepted") -> tuple[float, tuple[object, ...]]:
    what = alert.severity if alert.event == "firing" else alert.event
    what = "resolved" if alert.is_resolve else what
    cells = what, alert.kind, alert.subject, f"{alert.repeats:,}", delivered(alert), alert.title
    return alert.accepted_at, cells


def _held(held: "Silenced") -> tuple[float, tuple[object, ...]]:
    return held.last_at, ("silenced", held.kind, held.subject, f"{held.times:,}", "-", held.title)


def _runs(runtime: "Runtime", job: str | None, since: float, limit: int, as_json: bool) -> int:
    from onebeat.jobs import report

    with refusing(LookupError):
        runs = runtime.ledger.read(
            lambda db: [
                run
                for name in (report.named(db, job) if job else [None])
                for run in report.runs(db, name, limit)
                if run.started_at >= since
            ]
        )
    runs = sorted(runs, key=lambda run: -run.started_at)[:limit]
    if as_json:
        terminal.show_json(runs)
        return len(runs)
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
    return len(runs)


def _actions(runtime: "Runtime", since: float, limit: int, as_json: bool) -> int:
    from onebeat_ops import answers

    done = answers.activity(runtime, limit, since)
    if as_json:
        terminal.show_json(done)
        return len(done)
    rows = [(moment(a.at), a.author, a.via, a.action, a.outcome, a.words) for a in done]
    headings = "TIME (UTC)", "WHO", "VIA", "ACTION", "OUTCOME", "DETAIL"
    terminal.table(headings, rows, "Nobody has done anything.")
    return len(done)


def _writes(runtime: "Runtime", since: float, limit: int, as_json: bool) -> int:
    from reconcile import records

    writes = [write for write in records.audit(runtime.ledger, limit) if write["at"] >= since]
    if as_json:
        terminal.show_json(writes)
        return len(writes)
    fields = "row_id", "sandbox_id", "old", "new", "replica", "outcome"
    rows = [(moment(write["at"]), *(write[field] for field in fields)) for write in writes]
    headings = "TIME (UTC)", "ROW", "SANDBOX", "FROM", "TO", "REPLICA", "OUTCOME"
    terminal.table(headings, rows, "Reconcile has written nothing.")
    return len(writes)
