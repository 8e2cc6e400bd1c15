"""What the ledger knows of a job, and how that changes. Pure: time is passed in."""

from typing import NamedTuple

from onebeat.jobs.schedules import Schedule, load

LEASE = 10.0
RENEWAL = 2.0
LONGEST_BACKOFF = 300.0
FAILURES_TO_REPORT = 3

# How a run stands. A plain task is only `SENT`: Onebeat does not see it run.
RUNNING, RAN, SENT = "running", "ran", "sent"
FAILED, CRASHED, TIMED_OUT, IN_DOUBT = "failed", "crashed", "timed out", "in doubt"

# What kind of job it is.
SAFE, UNSAFE, PLAIN = "safe", "unsafe", "plain"

# Why a run was skipped.
DONE = "this window has already run"
BUSY = "another run is in progress"
PAUSED = "the job is paused"
BACKING_OFF = "backing off after a failure"


class Facts(NamedTuple):
    """A job's row. From `due` on, the fields describe its latest run."""

    name: str
    task: str
    schedule: str
    mode: str
    entry: str = ""
    since: float | None = None
    """Beat enqueues only windows due after this. None for a job that no beat schedules."""
    seen_at: float = 0
    paused: bool = False
    overdue_at: float | None = None
    due: float = 0
    start: float = 0
    started_at: float = 0
    token: str | None = None
    """Set while a run is open."""
    alive_until: float = 0
    """The end of the open run's lease, or when the last run ended."""
    outcome: str | None = None
    error: str | None = None
    succeeded_at: float | None = None
    failures: int = 0
    incident: str | None = None
    """The last outcome that someone should hear of."""
    incident_at: float | None = None
    continues: str | None = None
    """The job that this entry was with its first arguments. That one's `due` counts for both."""


class Run(NamedTuple):
    job: str
    started_at: float
    token: str
    due: float
    start: float
    replica: str
    outcome: str = RUNNING
    ended_at: float | None = None
    error: str | None = None
    figures: str | None = None


class Skip(NamedTuple):
    reason: str
    retry_in: float = 1.0


class Ask(NamedTuple):
    """Which of the reasons to skip a run are waived."""

    again: bool = False
    while_paused: bool = False
    while_backing_off: bool = False


def backoff(failures: int) -> float:
    return min(2.0 ** min(failures, 10), LONGEST_BACKOFF)


def previous_due(schedule: Schedule, due: float) -> float:
    return schedule.due(due - 0.0005)


def registered(known: Facts, entry: Facts, now: float) -> Facts:
    """`known` once a beat has `entry` in its schedule."""
    known, since = known._replace(continues=entry.continues), known.since
    if known.mode == entry.mode and known.schedule == entry.schedule and since is not None:
        return known._replace(task=entry.task, entry=entry.entry, seen_at=now)
    # Moving the 09:00 billing to 10:00 in the afternoon must not bill again today, unless
    # today's has not run.
    if since is None or load(known.schedule).due(now) <= max(known.due, since):
        since = entry.since
    return known._replace(
        task=entry.task,
        schedule=entry.schedule,
        mode=entry.mode,
        entry=entry.entry,
        since=since,
        seen_at=now,
    )


def has_lapsed(facts: Facts, now: float) -> bool:
    return facts.token is not None and facts.alive_until <= now


def buried(facts: Facts, now: float) -> Facts:
    """`facts` once its open run is given up for dead."""
    outcome, error = (
        (IN_DOUBT, "beat ended while it was publishing the task")
        if facts.mode == PLAIN
        else (CRASHED, "its process ended, or lost touch, while it was running")
    )
    return ended(facts, outcome, error, facts.alive_until - LEASE)._replace(incident_at=now)


def reason_to_skip(facts: Facts, due: float, ask: Ask, now: float) -> Skip | None:
    if facts.paused and not ask.while_paused:
        return Skip(PAUSED)
    if facts.token is not None:
        return Skip(BUSY)
    if due > facts.due or ask.again:
        return None
    if due < facts.due or facts.mode != SAFE or not facts.failures:
        return Skip(DONE)
    wait = facts.alive_until + backoff(facts.failures) - now
    return Skip(BACKING_OFF, wait) if wait > 0 and not ask.while_backing_off else None


def span_start(facts: Facts, run: Run) -> float:
    """Where the span of `run` begins. `run.start` is what Redis remembers, or 0."""
    if run.due <= facts.due:
        return facts.start
    if facts.due or run.start:
        return max(facts.due, run.start)
    schedule = load(facts.schedule)
    return min(previous_due(schedule, run.due), schedule.due(facts.since or run.due))


def started(facts: Facts, run: Run) -> Facts:
    return facts._replace(
        seen_at=run.started_at,
        overdue_at=None,
        due=max(run.due, facts.due),
        start=run.start,
        started_at=run.started_at,
        token=run.token,
        alive_until=run.started_at + LEASE,
    )


def ended(facts: Facts, outcome: str, error: str | None, now: float) -> Facts:
    if outcome in (RAN, SENT):
        return facts._replace(
            token=None, alive_until=now, outcome=outcome, succeeded_at=now, failures=0
        )
    failures = facts.failures + 1
    facts = facts._replace(
        token=None, alive_until=now, outcome=outcome, error=error, failures=failures
    )
    if outcome == FAILED and facts.mode == SAFE and failures < FAILURES_TO_REPORT:
        return facts
    return facts._replace(incident=outcome, incident_at=now)
