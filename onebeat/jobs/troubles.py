"""What is wrong with the jobs, from the ledger alone. Each query is bounded, and on an index."""

from typing import NamedTuple

import sqlalchemy as sa

from onebeat.jobs import records, rules, sightings
from onebeat.jobs.model import OVERDUE, PLAIN, QUEUED, RUNNING, STUCK, JobState, Pending
from onebeat.jobs.schedules import DAY
from onebeat.jobs.tables import jobs, pending

MOST = 1000
UNSCHEDULED_AFTER = 1800.0
"""A job of version 0.1 that no beat has touched in this long has left the schedule."""

_PAGES = 5


class Trouble(NamedTuple):
    kind: str
    """OVERDUE, STUCK, or the outcome of a run that went wrong."""
    job: JobState
    cause: str
    """A clause that says what happened, or what the run is waiting for."""
    since: float


def find(db: sa.Connection, now: float, limit: int = MOST) -> list[Trouble]:
    """At most one trouble of each kind for a job, and `limit` from each query."""
    found = [*_incidents(db, now, limit), *_unpublished(db, now, limit), *_late(db, now, limit)]
    running = jobs.c.token.is_not(None), jobs.c.alive_until > now
    found += [
        Trouble(STUCK, job, "no later window can start until it ends", job.started_at)
        for job in records.jobs_where(db, *running, by="alive_until", limit=limit)
        if now > rules.stuck_at(job.schedule, job.started_at)
    ]
    heeded = (each for each in found if not each.job.paused and not has_left(each.job, now))
    return list({(each.kind, each.job.name): each for each in heeded}.values())


def failing(db: sa.Connection, limit: int) -> list[JobState]:
    return records.jobs_where(db, sa.text("failures > 0"), by="name", limit=limit)


def has_left(job: JobState, now: float) -> bool:
    """Whether the job's entry has been removed."""
    if job.source is None:
        return job.since is not None and job.seen_at < now - UNSCHEDULED_AFTER
    return job.retired_at is not None


def _incidents(db: sa.Connection, now: float, limit: int) -> list[Trouble]:
    """Each stands until its job recovers, and at least until a watchdog has had time to see it."""
    watched = sightings.recent(db, now).watched_until or now - sightings.REMEMBERED_FOR
    fresh = jobs.c.incident_at > watched
    return [
        Trouble(str(job.incident), job, job.error or "", job.failing_since or job.incident_at or 0)
        for job in (
            *failing(db, limit),
            *records.jobs_where(db, fresh, by="incident_at", limit=limit),
        )
        if job.incident_at and _still_stands(job, job.incident_at, watched, now)
    ]


def _still_stands(job: JobState, at: float, watched: float, now: float) -> bool:
    recovered = not job.failures or (job.succeeded_at or 0) > at
    if job.incident == OVERDUE:  # A run that expires is no news if the next one soon succeeds.
        return not recovered and now - (job.failing_since or at) > rules.SHORTEST_GRACE
    forgotten = job.since is None and job.seen_at < now - DAY
    return at > watched or not (recovered or forgotten)


def _unpublished(db: sa.Connection, now: float, limit: int) -> list[Trouble]:
    # A beat of version 0.1 does not move `expected_at`, so it is worked out again.
    return [
        Trouble(OVERDUE, job, "not published: no beat has recorded its due time", since)
        for job in records.jobs_where(db, jobs.c.expected_at < now, by="expected_at", limit=limit)
        if (since := rules.expected_at(job)) < now
    ]


def _late(db: sa.Connection, now: float, limit: int) -> list[Trouble]:
    late: list[Pending] = []
    for _ in range(_PAGES):  # Each leaves out the jobs found, so that no backlog hides the others.
        others = pending.c.overdue_at < now, pending.c.job.not_in({run.job for run in late})
        late += (page := records.pending_where(db, *others, by="overdue_at", limit=limit))
        if len(page) < limit or len({run.job for run in late}) >= limit:
            break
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
    if run.published_at is None and run.headers is None and run.state == QUEUED:
        return "not published: no beat has got its message to the broker"
    if not seen.has_claiming_worker(run.queue, now - sightings.ALIVE_FOR):
        return f"no worker on its queue, {run.queue}"
    return run.note or f"waiting behind other tasks on its queue, {run.queue}"
