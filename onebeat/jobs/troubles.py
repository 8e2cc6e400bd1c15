"""What is wrong with the jobs, from the ledger alone. Each query is bounded, and on an index."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from onebeat.jobs import records, rules, sightings, stored
from onebeat.jobs.model import OVERDUE, PLAIN, QUEUED, RUNNING, STUCK, JobState, Pending
from onebeat.jobs.schedules import DAY, load_to_watch
from onebeat.jobs.tables import jobs, pending

MOST = 1000
UNSCHEDULED_AFTER = 1800.0
"""A job of version 0.1 that no beat has touched in this long has left the schedule."""

_PAGES = 5
_PAGE_OF_FAILING = 100
_UNPUBLISHED = "not published: no beat has recorded its due time"


class Trouble(NamedTuple):
    kind: str
    """OVERDUE, STUCK, or the outcome of a run that went wrong."""
    job: JobState
    cause: str
    """A clause that says what happened, or what the run is waiting for."""
    since: float


def find(db: sa.Connection, now: float, limit: int = MOST) -> list[Trouble]:
    """At most one trouble of each kind for a job, and about `limit` from each query."""
    watched = _watched_until(db, now)
    running = jobs.c.token.is_not(None), jobs.c.alive_until > now
    suspects = [
        *failing(db, limit),
        *records.jobs_where(db, jobs.c.incident_at > watched, by="incident_at", limit=limit),
        *records.jobs_where(db, jobs.c.expected_at < now, by="expected_at", limit=limit),
        *records.jobs_where(db, *running, by="alive_until", limit=limit),
    ]
    before = now - rules.SHORTEST_GRACE
    rows = [row for source in stored.SOURCES for row in stored.due(db, source, before, limit)]
    found = [each for job in suspects for each in _of_job(job, watched, now)]
    return _heeded([*found, *_untaken(db, rows, now), *_late(db, now, limit)], now)


def of(db: sa.Connection, known: Sequence[JobState], now: float) -> list[Trouble]:
    """The troubles of these jobs, however many others have some."""
    watched, names = _watched_until(db, now), [job.name for job in known]
    found = [each for job in known for each in _of_job(job, watched, now)]
    found += _untaken(db, list(stored.read(db, names).values()), now)
    return _heeded([*found, *_of_runs(db, _oldest_late(db, jobs.c.name.in_(names), now), now)], now)


def failing(db: sa.Connection, limit: int) -> list[JobState]:
    """A page of each task's in turn, so that thousands of one task's hide no other."""
    found: list[JobState] = []
    while len(found) < _PAGES * limit:
        later = sa.text("failures > 0"), jobs.c.task > (found[-1].task if found else "")
        most = min(limit, _PAGE_OF_FAILING)
        query = records.JOBS.where(*later).order_by(jobs.c.task, jobs.c.name).limit(most)
        found += (page := list(map(JobState._make, db.execute(query))))
        if len(page) < most:
            break
        # The page may have ended among the first few of a task.
        if page[0].task != page[-1].task:
            query = records.JOBS.where(sa.text("failures > 0"), jobs.c.task == page[-1].task)
            found += map(JobState._make, db.execute(query.order_by(jobs.c.name).limit(most)))
    return list({job.name: job for job in found}.values())


def count_failing(db: sa.Connection, task: str, kind: str, most: int) -> int:
    """How many of a task's jobs stand in that kind of trouble since a run, up to `most`."""
    its = sa.text("failures > 0"), jobs.c.task == task, jobs.c.incident == kind, ~jobs.c.paused
    some = sa.select(jobs.c.name).where(*its).limit(most).subquery()
    return db.scalar(sa.select(sa.func.count()).select_from(some)) or 0


def has_left(job: JobState, now: float) -> bool:
    """Whether the job's entry has been removed."""
    if job.source is None:
        return job.since is not None and job.seen_at < now - UNSCHEDULED_AFTER
    return job.retired_at is not None


def _heeded(found: Sequence[Trouble], now: float) -> list[Trouble]:
    heeded = (each for each in found if not each.job.paused and not has_left(each.job, now))
    return list({(each.kind, each.job.name): each for each in heeded}.values())


def _watched_until(db: sa.Connection, now: float) -> float:
    return sightings.recent(db, now).watched_until or now - sightings.REMEMBERED_FOR


def _of_job(job: JobState, watched: float, now: float) -> Iterator[Trouble]:
    """An incident stands until the job recovers, and at least until a watchdog has seen it."""
    if job.incident_at and _still_stands(job, job.incident_at, watched, now):
        yield Trouble(str(job.incident), job, job.error or "", job.failing_since or job.incident_at)
    # A beat of version 0.1 does not move `expected_at`, so it is worked out again.
    if job.expected_at and job.expected_at < now and (since := rules.expected_at(job)) < now:
        yield Trouble(OVERDUE, job, _UNPUBLISHED, since)
    if job.token and job.alive_until > now > rules.stuck_at(job.schedule, job.started_at):
        yield Trouble(STUCK, job, "no later window can start until it ends", job.started_at)


def _still_stands(job: JobState, at: float, watched: float, now: float) -> bool:
    recovered = not job.failures or (job.succeeded_at or 0) > at
    if job.incident == OVERDUE:  # A run that expires is no news if the next one soon succeeds.
        return not recovered and now - (job.failing_since or at) > rules.SHORTEST_GRACE
    forgotten = job.since is None and job.seen_at < now - DAY
    return at > watched or not (recovered or forgotten)


def _untaken(db: sa.Connection, rows: Sequence[stored.Row], now: float) -> list[Trouble]:
    """The stored entries that are due, and that no beat has taken in time."""
    late = {}
    for row in rows:
        if row.next_due and row.next_due < now and not row.held and row.removed_at is None:
            period = load_to_watch(row.schedule).after(row.next_due) - row.next_due
            if (since := max(row.next_due, row.changed_at) + rules.grace(period)) < now:
                late[row] = since
    known = records.read(db, (row.name for row in late)) if late else {}
    return [
        Trouble(OVERDUE, known.get(row.name) or row.new_job(), _UNPUBLISHED, since)
        for row, since in late.items()
    ]


def _late(db: sa.Connection, now: float, limit: int) -> list[Trouble]:
    late: list[Pending] = []
    for _ in range(_PAGES):  # Each leaves out the jobs found, so that no backlog hides the others.
        others = pending.c.overdue_at < now, pending.c.job.not_in({run.job for run in late})
        late += (page := records.pending_where(db, *others, by="overdue_at", limit=limit))
        if len(page) < limit or len({run.job for run in late}) >= limit:
            break
    if len(late) >= limit:  # A backlog must hide neither `beat_schedule` nor what is newly late.
        newest = pending.c.overdue_at.desc()
        late += records.pending_where(db, pending.c.overdue_at < now, by=newest, limit=limit)[::-1]
        late += _oldest_late(db, jobs.c.listed_at.is_not(None), now, limit)
    return _of_runs(db, late, now)


def _oldest_late(
    db: sa.Connection, which: sa.ColumnElement[bool], now: float, limit: int | None = None
) -> list[Pending]:
    its = pending.c.job == jobs.c.name, records.AWAITED, pending.c.overdue_at < now
    oldest = sa.select(pending.c.id).where(*its).order_by(pending.c.due).limit(1)
    ids = db.scalars(sa.select(oldest.scalar_subquery()).where(which).limit(limit))
    return list(records.pending_by_id(db, [each for each in ids if each]).values())


def _of_runs(db: sa.Connection, late: Sequence[Pending], now: float) -> list[Trouble]:
    if not late:
        return []
    oldest = {(run.job, run.state == RUNNING): run for run in reversed(late)}
    known, seen = records.read(db, {run.job for run in late}), sightings.recent(db, now)
    found = []
    for run in oldest.values():
        if not (job := known.get(run.job)):
            continue
        if run.state == RUNNING:
            if (run.check_at or 0) > now:
                found.append(Trouble(STUCK, job, "it has no time limit", run.started_at or 0))
        elif run.mode == PLAIN or _is_neglected(job, run, now):
            found.append(Trouble(OVERDUE, job, _waits_for(run, seen, now), run.overdue_at or 0))
    return found


def _is_neglected(job: JobState, run: Pending, now: float) -> bool:
    """A WindowTask's window may wait for the run before it, or for the end of a back-off."""
    if run.state == QUEUED and rules.is_settled(job, run.due):
        return False
    return (rules.retry_at(job, run.due) or job.alive_until) < now - rules.SHORTEST_GRACE


def _waits_for(run: Pending, seen: sightings.Sightings, now: float) -> str:
    if seen.is_broker_down(now):  # Its workers are then out of sight, and not to blame.
        return "beat cannot reach the broker"
    if run.published_at is None and run.headers is None and run.state == QUEUED:
        return "not published: no beat has got its message to the broker"
    if not seen.has_claiming_worker(run.queue, now - sightings.ALIVE_FOR):
        return f"no worker on its queue, {run.queue}"
    return run.note or f"waiting behind other tasks on its queue, {run.queue}"
