"""How the whole system stands, as far as the stores that answer can tell."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from alerts.silences import Silence
from alerts.store import silences
from onebeat import presence
from onebeat.errors import Unavailable
from onebeat.jobs import report
from onebeat.jobs.report import JobStatus
from onebeat.ledger.schema import touch
from onebeat.runtime import Runtime
from onebeat.settings import Settings
from onebeat_ops.answers.backlog import Backlog, Failed, channels
from onebeat_ops.answers.firing import Firing, firing

NOT_INSTALLED = "No beat schedules the checks or reconcile: its app must call onebeat.install(app)"
_STUCK_AFTER = 60
_JOBS_JUDGED = 100  # However few are listed, so that every caller gets the same problems.


@dataclass(frozen=True)
class Store:
    up: bool
    error: str | None = None


@dataclass(frozen=True)
class Replica:
    name: str
    alive: list[str]
    """Its roles that show signs of life: worker, beat, sweep."""
    silent: list[str]
    """Those that stopped in the last ten minutes without a goodbye."""
    seen_at: float
    ledgers: list[str]
    """The identities of the ledgers that its living processes use."""


@dataclass(frozen=True)
class Status:
    """A part is None if its store is down: unknown, which is not the same as empty."""

    at: float
    redis: Store
    ledger: Store
    problems: list[str] = field(default_factory=list)
    """What needs an operator, a sentence each. Firing alerts are not among them."""
    replicas: list[Replica] | None = None
    ledger_id: str | None = None
    jobs: list[JobStatus] | None = None
    firing: Firing | None = None
    backlog: list[Backlog] | None = None
    failed: Failed | None = None
    silences: list[Silence] | None = None
    """Those that have yet to end."""
    failing: list[str] | None = None
    """The channels with a failed delivery that is still owed."""


def status(runtime: Runtime, limit: int = 50) -> Status:
    """Raises only for bad settings. `limit` bounds the jobs, alerts and failures listed."""
    try:
        found, redis = replicas(runtime), Store(True)
    except Unavailable as error:
        found, redis = None, Store(False, str(error))
    at, ledger = runtime.redis.now(), runtime.ledger
    known = Status(at, redis, Store(True), replicas=found)
    try:
        waiting, lost = channels(runtime, limit)
        known = replace(
            known,
            ledger_id=ledger.identity(),
            jobs=ledger.read(lambda db: report.jobs(db, at, max(limit, _JOBS_JUDGED))),
            firing=firing(runtime, limit),
            backlog=waiting,
            failed=lost,
            failing=list(lost.by_channel),
            silences=ledger.read(lambda db: silences.ending_after(db, at)),
        )
        ledger.write(touch)  # A standby answers every read.
    except Unavailable as error:
        known = replace(known, ledger=Store(False, str(error)))
    problems = _problems(known, runtime.settings)
    return replace(known, problems=problems, jobs=known.jobs and _first(known.jobs, limit))


def replicas(runtime: Runtime) -> list[Replica]:
    """Raises `Unavailable` if Redis is down."""
    processes = sorted(presence.processes(runtime), key=lambda process: process.replica)
    return [_replica(name, list(own)) for name, own in groupby(processes, lambda p: p.replica)]


def missing_roles(replicas: Sequence[Replica], settings: Settings) -> list[str]:
    """A sentence for each kind of process that should be alive and is not."""
    roles = {role for replica in replicas for role in replica.alive}
    if "beat" in roles and "sweep" not in roles:
        # Such an app has only the scheduler, and its workers show no sign of life.
        idle = settings.checks or settings.reconcile is not None
        return [NOT_INSTALLED] if idle else []
    return [f"No {role} is alive" for role in ("worker", "beat") if role not in roles]


def _first(jobs: Sequence[JobStatus], limit: int) -> list[JobStatus]:
    """Those in trouble, then the paused, and then the rest."""
    return sorted(jobs, key=lambda job: (job.state in report.WELL, not job.paused))[:limit]


def _replica(name: str, processes: Sequence[presence.Process]) -> Replica:
    alive = {process.role for process in processes if process.alive}
    return Replica(
        name=name,
        alive=sorted(alive),
        silent=sorted({process.role for process in processes} - alive),
        seen_at=max(process.seen_at for process in processes),
        ledgers=sorted({p.ledger for p in processes if p.alive and p.ledger}),
    )


def _problems(status: Status, settings: Settings) -> list[str]:
    found = [store.error for store in (status.redis, status.ledger) if store.error]
    if status.replicas is not None:
        found += missing_roles(status.replicas, settings)
        found += [
            f"{replica.name} uses another ledger"
            for replica in status.replicas
            if status.ledger_id and set(replica.ledgers) - {status.ledger_id}
        ]
    found += [
        f"The job {job.name}: {job.state}"
        + f"; {job.failures:,} failures in a row" * (job.failures > 1)
        for job in status.jobs or ()
        if job.state not in report.WELL
    ]
    found += [
        f"Alerts have waited over a minute for {one.channel}"
        for one in status.backlog or ()
        if one.since and status.at - one.since > _STUCK_AFTER
    ]
    return found + [f"Deliveries to {name} have failed" for name in status.failing or ()]
