"""Whether a run may start, and what its end means for its job. Pure: time is passed in."""

import math
from typing import NamedTuple

from onebeat.jobs.model import (
    EXPIRED,
    FAILED,
    IN_DOUBT,
    OVERDUE,
    PLAIN,
    QUEUED,
    RETRYING,
    RUNNING,
    SAFE,
    SUCCEEDED,
    UNKNOWN,
    JobState,
    Pending,
    Run,
    Skip,
    Start,
)
from onebeat.jobs.schedules import DAY, Schedule, load, load_to_watch

LEASE = 10.0
RENEWAL = 2.0
LONGEST_BACKOFF = 300.0
LONGEST_RESEND = 600.0
FAILURES_TO_REPORT = 3
SHORTEST_GRACE, LONGEST_GRACE = 30.0, 300.0
STUCK_AFTER = 900.0

# Why a run was skipped.
DONE = "this window has already run"
BUSY = "another run is in progress"
PAUSED = "the job is paused"
BACKING_OFF = "backing off after a failure"
FORGOTTEN = "Redis was wiped, and a replica with another ledger may have run this window"


class RunOptions(NamedTuple):
    """What the process that asks to start a run has found out before it asks the ledger."""

    again: bool = False
    """A finished window may run again."""
    has_lease: bool = False
    """Redis has confirmed that no live process is running it."""
    same_ledger: bool = False
    """The beat that published it keeps its pending runs in this ledger."""


def backoff(failures: int) -> float:
    return min(2.0 ** min(failures, 10), LONGEST_BACKOFF)


def grace(period: float) -> float:
    """How long a run may wait to start before it is overdue."""
    return min(max(2 * period, SHORTEST_GRACE), LONGEST_GRACE)


def previous_due(schedule: Schedule, due: float) -> float:
    return schedule.due(due - 0.0005)


def expected_at(job: JobState) -> float:
    """When the job is overdue, unless a beat has recorded another run by then."""
    schedule = load(job.schedule)
    coming = schedule.after(max(job.due, job.queued_due, job.since or 0))
    return coming if math.isinf(coming) else coming + grace(schedule.after(coming) - coming)


def stuck_at(schedule: str, started_at: float) -> float:
    coming = load_to_watch(schedule).after(started_at)
    return coming + STUCK_AFTER if math.isfinite(coming) else started_at + DAY


def has_lapsed(job: JobState, now: float) -> bool:
    return job.token is not None and job.alive_until <= now


def retry_at(job: JobState, due: float) -> float | None:
    """When a safe job's window is tried again, if its last try has failed."""
    if job.mode == SAFE and job.due == due and job.failures and job.outcome != RETRYING:
        return job.alive_until + backoff(job.failures)
    return None


def is_settled(job: JobState, due: float) -> bool:
    """Whether a WindowTask's window needs no further start."""
    return job.due >= due and retry_at(job, due) is None


def reason_to_skip(
    job: JobState, pending: Pending | None, start: Start, due: float, asks: RunOptions, now: float
) -> Skip | None:
    """A run that has been given up for dead is neither the job's nor `pending`'s any longer."""
    ticket = start.ticket
    # A retry belongs to a run under way, and a bare plain message would be lost if it were dropped.
    pausable = not start.retries if ticket.mode != PLAIN else start.is_resent and not start.retries
    if job.paused and pausable and not ticket.force:
        return Skip(PAUSED)
    if ticket.mode != PLAIN and job.token is not None:
        return Skip(BUSY)
    if ticket.mode == PLAIN or start.retries:
        return _reason_to_skip_attempt(pending, start.retries, asks)
    if due > job.due or asks.again:
        return None
    if (at := retry_at(job, due)) is None:
        return Skip(DONE)
    return Skip(BACKING_OFF, at - now) if at > now and not ticket.manual else None


def _reason_to_skip_attempt(pending: Pending | None, retries: int, asks: RunOptions) -> Skip | None:
    """Each (job, due time, retries) starts once, whatever the job's other runs are doing."""
    if pending is None:
        return Skip(DONE) if asks.same_ledger else None
    if retries > pending.retries or (retries == pending.retries and pending.state == QUEUED):
        return None
    return Skip(BUSY if retries == pending.retries and pending.state == RUNNING else DONE)


def span_start(job: JobState, due: float, remembered: float = 0) -> float:
    """Where the span of `due` begins. `remembered` is the last finished window in Redis, or 0."""
    if due <= job.due:
        return job.start
    if job.mode == SAFE and job.due and (job.failures or job.outcome == RETRYING):
        return max(job.start, remembered)
    if job.due or remembered:
        return max(job.due, remembered)
    schedule = load(job.schedule)
    return min(previous_due(schedule, due), schedule.due(job.since or due))


def started(job: JobState, run: Run, now: float) -> JobState:
    """A WindowTask's job once `run` holds it."""
    return job._replace(
        seen_at=now,
        due=max(run.due, job.due),
        start=run.start if run.due >= job.due else job.start,
        started_at=run.started_at,
        token=run.token,
        alive_until=now + LEASE,
    )


def ended(job: JobState, outcome: str, error: str | None, at: float, now: float) -> JobState:
    """`job` once a run has succeeded or failed at `at`, which the ledger may hear of late."""
    if outcome == SUCCEEDED:
        return job._replace(outcome=outcome, succeeded_at=at, failures=0, failing_since=None)
    since = job.failing_since if job.failures else at
    job = job._replace(outcome=outcome, error=error, failures=job.failures + 1, failing_since=since)
    if outcome == FAILED and job.mode == SAFE and job.failures < FAILURES_TO_REPORT:
        return job
    incident = {UNKNOWN: IN_DOUBT, EXPIRED: OVERDUE}.get(outcome, outcome)
    return job._replace(incident=incident, incident_at=now)
