"""Jobs and their runs, for operators. Each function takes a ledger connection."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import sqlalchemy as sa

from onebeat.jobs import catalog, model, records, rules, stored, tables, troubles
from onebeat.jobs.model import JobState, Pending, Run
from onebeat.jobs.schedules import STAND_IN, UNREADABLE, load_to_watch, zone_of
from onebeat.settings.sections import suggest

WELL = frozenset(
    {"ok", "sent", "waiting", "queued", "running", "retrying", "paused", "unscheduled"}
)
"""The states of a job that need nobody's attention."""

_MOST = 100_000
_LATEST = 200
_MOST_MEANT = 10_000
_jobs, _runs, _pending = tables.jobs, tables.runs, tables.pending


class NoSuchJob(LookupError):
    def __init__(self, name: str, hint: str) -> None:
        super().__init__(f"the ledger has no job named {name!r:.100}{hint}")
        self.hint = hint


@dataclass(frozen=True)
class JobStatus:
    name: str
    task: str
    entry: str
    schedule: str
    safe_to_repeat: bool
    paused: bool
    state: str
    """One of `WELL`; overdue or stuck; or, until its next success, how its last run went wrong."""
    last_success: float | None
    next_due: float | None
    failures: int
    error: str | None
    """The last failure's, or why the job is overdue."""
    failing_since: float | None = None
    activity: str | None = None
    """queued, running or retrying, whatever the `state`."""
    timezone: str | None = None
    """That of its cron schedule."""
    source: str | None = None


@dataclass(frozen=True)
class RunStatus:
    job: str
    window: float
    window_start: float
    replica: str
    started_at: float
    """For a run that no worker has started, when it was recorded."""
    duration: float | None
    outcome: str
    error: str | None
    figures: dict[str, Any]
    id: str | None = None
    """Its Celery task id, if a beat published it."""
    worker: str | None = None
    retries: int = 0
    traceback: str | None = None

    @property
    def has_ended(self) -> bool:
        return self.outcome not in (model.QUEUED, model.RUNNING, model.RETRYING)


def jobs(db: sa.Connection, now: float, limit: int | None = None) -> list[JobStatus]:
    """The jobs by name. A `limit` keeps those in trouble first, then those of `beat_schedule`."""
    most = limit or _MOST
    found = troubles.find(db, now, most)
    kept = {job.name: job for job in (*(each.job for each in found), *troubles.failing(db, most))}
    for rows in (sa.text("paused"), _jobs.c.listed_at.is_not(None)):
        if len(kept) < most:
            kept |= {job.name: job for job in records.jobs_where(db, rows, by="name", limit=most)}
    if len(kept) < most:
        kept |= {job.name: job for job in catalog.page(db, "", most)[0]}
    return _statuses(db, sorted([*kept.values()][:most], key=lambda job: job.shown), found, now)


def job(db: sa.Connection, name: str, now: float) -> JobStatus | None:
    known = catalog.named(db, name)
    return known and _statuses(db, [known], troubles.of(db, [known], now), now)[0]


def search(
    db: sa.Connection,
    now: float,
    text: str = "",
    start: str = "",
    limit: int = 50,
    source: str = "",
) -> tuple[list[JobStatus], str | None]:
    """A page of `catalog.page`, and where the next starts."""
    known, rest = catalog.page(db, start, limit, text, source)
    return _statuses(db, known, troubles.of(db, known, now), now), rest


def next_due_times(db: sa.Connection, name: str, now: float, count: int = 5) -> list[float]:
    known = catalog.named(db, name)
    if not (known and _is_scheduled(known, now)):
        return []
    return list(
        islice(_due_times(known, stored.read(db, [known.name]).get(known.name), now), count)
    )


def runs(db: sa.Connection, job: str | None = None, limit: int = 50) -> list[RunStatus]:
    """The latest runs of one job, or of all, newest first, with those that are still queued."""
    history = records.RUNS.order_by(_runs.c.started_at.desc()).limit(limit)
    queued: list[Any] = [_pending.c.state == model.QUEUED, records.AWAITED]
    if job is not None:
        job = records.identities(db, [job])[job]
        history = history.where(_runs.c.job == job)
        queued.append(_pending.c.job == job)
    latest = (_pending.c.check_at if job is None else _pending.c.due).desc()
    owed = records.pending_where(db, *queued, by=latest, limit=limit)
    found = list(map(Run._make, db.execute(history)))
    known = records.read(db, {run.job for run in found} | {run.job for run in owed})
    found += [
        Run(run.job, run.recorded_at, "", run.due, run.start, "", model.QUEUED, id=run.id)
        for run in owed
        if run.job in known and _is_waiting(known[run.job], run)
    ]
    found.sort(key=lambda run: -run.started_at)
    return [_run_status(run, known.get(run.job)) for run in found[:limit]]


def run(db: sa.Connection, job: str, id: str) -> RunStatus | None:
    """A recent run by its id, such as one that `control.request_run` asked for."""
    return next((each for each in runs(db, job, _LATEST) if each.id == id), None)


def named(db: sa.Connection, name: str) -> list[str]:
    return sorted(job.shown for job in jobs_named(db, name))


def jobs_named(db: sa.Connection, name: str) -> list[JobState]:
    """The jobs that `name` means: a job, else a check, else an entry, else a task."""
    for spelling in (name, f"checks.{name}", f"{name}.run"):
        if known := catalog.named(db, spelling):
            return [known]
    for match in (
        (_jobs.c.listed_at.is_not(None), _jobs.c.entry == name),
        (_jobs.c.source.is_(None), _jobs.c.entry == name),
    ):
        if name and (found := records.jobs_where(db, *match, by=None, limit=None)):
            return found
    if len(found := catalog.of_task(db, name, _MOST_MEANT + 1)) > _MOST_MEANT:
        raise LookupError(f"{name!r:.100} has over {_MOST_MEANT:,} entries; name one of them")
    if found:
        return found
    some, _ = catalog.page(db, "", 1000)
    hint = suggest(name, [each.shown for each in some])
    raise NoSuchJob(name, hint)


def _statuses(
    db: sa.Connection, known: Sequence[JobState], found: Sequence[troubles.Trouble], now: float
) -> list[JobStatus]:
    late = {each.job.name: each for each in found if each.kind in (model.OVERDUE, model.STUCK)}
    rows = stored.read(db, (job.name for job in known if job.source in stored.SOURCES))
    coming: dict[object, float | None] = {}
    activities, statuses = _activities(db, known, now), []
    for job in known:
        trouble, activity = late.get(job.name), activities.get(job.name)
        if rules.has_lapsed(job, now) or activity == model.CRASHED:  # No beat has noticed yet.
            job, activity = rules.ended(job, model.CRASHED, "it lost touch", now, now), None
        if (times := (job.schedule, job.source, row := rows.get(job.name))) not in coming:
            coming[times] = next(_due_times(job, row, now), None)
        state = _state(job, trouble, activity, now)
        is_over = row is not None and row.next_due is None and state == "waiting"
        statuses.append(
            JobStatus(
                name=job.shown,
                task=job.task,
                entry=job.entry,
                schedule=load_to_watch(job.schedule).words,
                safe_to_repeat=job.mode == model.SAFE,
                paused=bool(job.paused),
                state="unscheduled" if is_over else state,
                # Version 0.1 noted a publish as a success.
                last_success=None if job.outcome == model.SENT else job.succeeded_at,
                next_due=coming[times] if _is_scheduled(job, now) else None,
                failures=job.failures,
                error=trouble.cause if trouble else job.error if job.failures else None,
                failing_since=job.failing_since if job.failures else None,
                activity=activity,
                timezone=zone_of(load_to_watch(job.schedule)),
                source=job.source,
            )
        )
    return statuses


def _due_times(job: JobState, row: stored.Row | None, now: float) -> Iterator[float]:
    """A stored entry's first may have passed, if no beat has taken it yet."""
    if row and load_to_watch(row.schedule) not in (UNREADABLE, STAND_IN):
        at = row.next_due
        while at is not None:
            yield at
            at = row.due_after(max(at, now))
    elif job.source not in stored.SOURCES:
        while math.isfinite(now := load_to_watch(job.schedule).after(now)):
            yield now


def _activities(db: sa.Connection, known: Sequence[JobState], now: float) -> dict[str, str]:
    """What the oldest pending run of each job is doing."""
    by_name = {job.name: job for job in known}
    oldest = sa.select(_pending.c.id).where(_pending.c.job == _jobs.c.name, records.AWAITED)
    oldest = oldest.order_by(_pending.c.due).limit(1)
    found = {}
    for start in range(0, len(known), 500):
        names = [job.name for job in known[start : start + 500]]
        ids = db.scalars(sa.select(oldest.scalar_subquery()).where(_jobs.c.name.in_(names)))
        for run in records.pending_by_id(db, [each for each in ids if each]).values():
            if run.state == model.RUNNING and (run.check_at or 0) <= now:
                found[run.job] = model.CRASHED
            elif run.state != model.QUEUED or _is_waiting(by_name[run.job], run):
                found[run.job] = run.state
    return found | {job.name: model.RUNNING for job in known if job.token}


def _is_waiting(job: JobState, run: Pending) -> bool:
    """A WindowTask's pending run stays queued in the ledger while a worker runs its window."""
    if run.mode == model.PLAIN:
        return True
    return job.started_at < run.recorded_at if run.manual else job.due < run.due


def _is_scheduled(job: JobState, now: float) -> bool:
    return job.since is not None and not job.paused and not troubles.has_left(job, now)


def _state(
    job: JobState, trouble: troubles.Trouble | None, activity: str | None, now: float
) -> str:
    if job.paused and job.retired_at is None:
        return model.RUNNING if activity == model.RUNNING else "paused"
    if troubles.has_left(job, now):
        return "unscheduled"
    if trouble:
        return trouble.kind
    if job.failures:
        return "failing" if job.outcome in (model.FAILED, model.RETRYING) else str(job.outcome)
    return activity or ("ok" if job.outcome == model.SUCCEEDED else job.outcome or "waiting")


def _run_status(run: Run, job: JobState | None) -> RunStatus:
    return RunStatus(
        job=job.shown if job else run.job,
        window=run.due,
        window_start=run.start,
        replica=run.replica,
        started_at=run.started_at,
        duration=None if run.ended_at is None else max(run.ended_at - run.started_at, 0),
        outcome="succeeded" if run.outcome == model.SUCCEEDED else run.outcome,
        error=run.error,
        figures=json.loads(run.figures or "{}"),
        id=run.id,
        worker=run.worker,
        retries=run.retries or 0,
        traceback=run.traceback,
    )
