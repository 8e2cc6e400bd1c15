"""`status` and `health`."""

from typing import TYPE_CHECKING

import click

from onebeat_ops.cli import options, silence, terminal
from onebeat_ops.cli.history import delivered
from onebeat_ops.cli.mistakes import Failure
from onebeat_ops.cli.options import examples
from onebeat_ops.cli.terminal import ago, heading, relative, say, table

if TYPE_CHECKING:
    from onebeat.jobs.report import JobStatus
    from onebeat_ops.answers import Backlog, Failed, Firing, Replica, Status


@click.command(epilog=examples("status", "status --json | jq .problems"))
@click.option(
    "--limit", type=options.LIMIT, default=20, show_default=True, help="How many rows in a list."
)
@options.as_json
def status(limit: int, as_json: bool) -> None:
    """Show replicas, stores, jobs, firing alerts and the backlog.

    With a store down, it shows what the other one knows, and exits 1.
    """
    runtime = options.start()
    from onebeat_ops import answers

    found = answers.status(runtime, limit)
    if as_json:
        terminal.show_json(found)
    else:
        _show(found, limit)
    if not (found.redis.up and found.ledger.up):
        raise SystemExit(1)


@click.command(epilog=examples("health worker", "health beat"))
@click.argument("role", type=click.Choice(["worker", "beat"]))
def health(role: str) -> None:
    """Exit 0 if this replica's worker or beat is alive.

    The replica is ONEBEAT_REPLICA, or else the host's name. With Redis down there is no telling,
    and it exits 0: a restart would only stop the process that is covering for the outage. But a
    beat that has never reached Redis, or never the ledger, is not healthy.
    """
    runtime = options.start()
    from onebeat import first_contact, presence
    from onebeat.errors import Unavailable

    try:
        everyone = presence.processes(runtime)
    except Unavailable as error:
        if role == "beat" and first_contact.never_reached_redis(runtime, role):
            raise Failure(
                f"the beat of {runtime.replica} has never reached Redis. {error}"
            ) from None
        say(f"There is no telling. {error}")
        return
    alive = [p for p in everyone if p.alive and (p.replica, p.role) == (runtime.replica, role)]
    if not alive:
        hint = "; its app must call onebeat.install(app) to show any" * (role == "worker")
        raise Failure(f"the {role} of {runtime.replica} shows no sign of life{hint}")
    if role == "beat" and not any(one.ledger for one in alive):
        raise Failure(f"the beat of {runtime.replica} has never reached the ledger")
    say(f"The {role} of {runtime.replica} is alive.")


def _show(found: "Status", limit: int) -> None:
    stores = {"Redis": found.redis, "the ledger": found.ledger}
    states = ", ".join(f"{name} is {'up' if s.up else 'down'}" for name, s in stores.items())
    say(f"{terminal.moment(found.at)} UTC: {states}.", bold=True)
    for problem in found.problems:
        say(f"! {problem.rstrip('.')}.", colour="red")
    heading("Replicas")
    if found.replicas is None:
        say("Unknown while Redis is down.")
    else:
        _replicas(found.replicas, found.at)
    if found.jobs is None or not (found.firing and found.failed):
        heading("Jobs, alerts and channels")
        say("Unknown while the ledger is down.")
        return
    _jobs(found.jobs, limit, found.at)
    _firing(found.firing, found.at)
    _backlog(found.backlog or [], found.at)
    if found.failed.deliveries:
        _failed(found.failed, found.at)
    if found.silences:
        heading("Silences")
        silence.show(found.silences, found.at)


def _replicas(replicas: "list[Replica]", now: float) -> None:
    rows = [
        (one.name, ago(one.seen_at, now), ", ".join(one.alive) or "-", ", ".join(one.silent))
        for one in replicas
    ]
    table(("NAME", "SEEN", "ALIVE", "SILENT"), rows, "None is running.")


def _jobs(jobs: "list[JobStatus]", limit: int, now: float) -> None:
    heading("Jobs" if len(jobs) < limit else f"Jobs: {limit} shown, with any that are in trouble")
    rows = [
        (
            job.name,
            job.schedule,
            job.state,
            ago(job.last_success, now),
            relative(job.next_due, now),
            _trouble(job, now),
        )
        for job in jobs
    ]
    headings = "JOB", "SCHEDULE", "STATE", "LAST SUCCESS", "NEXT DUE", "ERROR"
    table(headings, rows, "No beat has scheduled one yet.")


def _trouble(job: "JobStatus", now: float) -> str | None:
    if job.failures > 1 and job.failing_since:
        first = ago(job.failing_since, now)
        return f"{job.failures:,} failures in a row, the first {first}: {job.error}"
    return job.error


def _firing(firing: "Firing", now: float) -> None:
    marked = ", ".join(f"{n:,} {state}" for state, n in firing.by_state.items() if n)
    heading(f"Firing: {firing.count}" + (f" ({marked})" if marked else ""))
    rows = [
        (
            alert.severity,
            alert.kind,
            alert.subject,
            f"{alert.times:,}",
            ago(alert.opened_at, now),
            ago(alert.seen_at, now),
            ", ".join(
                f"{m} by {alert.acked_by}" if m == "acknowledged" else m for m in alert.marks
            ),
            delivered(alert),
            alert.title,
        )
        for alert in firing.alerts
    ]
    if rows:
        headings = "SEV", "KIND", "SUBJECT", "TIMES", "FIRST", "LAST", "STATE", "CHANNELS", "TITLE"
        table(headings, rows)


def _backlog(backlog: "list[Backlog]", now: float) -> None:
    heading("Backlog")
    rows = [(one.channel, one.waiting, ago(one.since, now), one.error) for one in backlog]
    table(
        ("CHANNEL", "WAITING", "OLDEST", "ITS LAST ERROR"), rows, "These settings name no channel."
    )


def _failed(failed: "Failed", now: float) -> None:
    heading(f"Failed deliveries: {failed.count} (`onebeat retry` queues them again)")
    rows = [
        (ago(one.failed_at, now), one.channel, one.kind, one.subject, one.alert_id, one.error)
        for one in failed.deliveries
    ]
    table(("FAILED", "CHANNEL", "KIND", "SUBJECT", "ALERT", "ERROR"), rows)
