"""The values that the ledger keeps for jobs, and the one that a message carries."""

import json
from typing import NamedTuple

# A job's mode: a WindowTask that is safe to repeat, one that is not, or any other Celery task.
SAFE, UNSAFE, PLAIN = "safe", "unsafe", "plain"

# A run that has not ended.
QUEUED, RUNNING, RETRYING = "queued", "running", "retrying"
# How a run that a worker started has ended. A success is stored as "ran".
SUCCEEDED, FAILED, CRASHED, TIMED_OUT = "ran", "failed", "crashed", "timed out"
# How one has ended that no worker was seen to start. SENT went to a worker that does not report.
SENT, IN_DOUBT, EXPIRED, REVOKED, SKIPPED = "sent", "in doubt", "expired", "revoked", "skipped"
UNKNOWN = "unknown"
"""The run asked for a retry, which no worker was seen to start."""

# Troubles that are not outcomes.
OVERDUE, STUCK = "overdue", "stuck"

# The form of a run's message.
WRAPPED = "wrapped"
"""Under Onebeat's task name, which only a claiming worker runs. It may be published again."""
BARE = "bare"
"""Under the task's own name. Any worker runs it, so it is published once."""
BUILT_IN = "built-in"
"""One of Onebeat's own tasks, which claims in every release. It may be published again."""

HEADER = "onebeat_run"
WRAPPER = "onebeat.run"


class JobState(NamedTuple):
    """A job's row. Its lock guards the job's pending runs too."""

    name: str
    """The job's identity: the name that it first had."""
    task: str
    schedule: str
    mode: str
    entry: str = ""
    since: float | None = None
    """Only due times after this are run. None for a job that no beat schedules."""
    seen_at: float = 0
    paused: bool = False
    due: float = 0
    """The latest due time that a WindowTask has started, or that a plain task is owed for."""
    start: float = 0
    """Where the span of that due time begins."""
    started_at: float = 0
    token: str | None = None
    """Set while a WindowTask runs, which keeps out every other run of the job."""
    alive_until: float = 0
    """The end of that run's lease, or when the last run ended."""
    outcome: str | None = None
    error: str | None = None
    succeeded_at: float | None = None
    failures: int = 0
    incident: str | None = None
    """The last trouble that someone should hear of."""
    incident_at: float | None = None
    failing_since: float | None = None
    title: str | None = None
    """The name that it has now, if that is another."""
    source: str | None = None
    arguments: str | None = None
    """A digest, by which a renamed entry is known again."""
    listed_at: float | None = None
    """When a beat last had it in its `beat_schedule`."""
    retired_at: float | None = None
    queued_due: float = 0
    """The latest due time that a beat has dealt with."""
    expected_at: float | None = None
    """When it will be overdue, unless a beat has recorded its next run."""

    @property
    def shown(self) -> str:
        return self.title or self.name


class Pending(NamedTuple):
    """A row of the outbox: a run that is owed, from its due time until it has ended."""

    id: str
    """Also its Celery task id."""
    job: str
    due: float
    start: float
    mode: str
    recorded_at: float
    source: str = ""
    queue: str = ""
    """Empty if the message goes to no single known queue."""
    state: str = QUEUED
    form: str | None = None
    """Saved before the first publish, so None means that no message can exist."""
    published_at: float | None = None
    check_at: float | None = None
    """When a beat looks at it again; the end of the lease of a plain task that is running.

    None once Onebeat has stopped waiting for it. A message that turns up later still runs.
    """
    overdue_at: float | None = None
    expires_at: float | None = None
    retries: int = 0
    token: str | None = None
    started_at: float | None = None
    """With `token`, the key of its row in the history."""
    acks_late: bool = False
    manual: bool = False
    force: bool = False
    headers: str | None = None
    """JSON: what integrations such as Sentry added to the first message."""
    payload: str | None = None
    """Whatever its source needs in order to build the message again."""
    note: str | None = None
    """Why a worker could not start it."""


class Run(NamedTuple):
    """A row of the history."""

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
    id: str | None = None
    worker: str | None = None
    retries: int | None = None
    traceback: str | None = None


class Ticket(NamedTuple):
    """What a message says about its run. Celery copies it into each retry."""

    job: str
    task: str
    schedule: str
    mode: str
    due: float
    start: float = 0
    id: str = ""
    ledger: str = ""
    """The identity of the ledger that holds its pending run."""
    resent_at_retry: int | None = None
    """Beat publishes the message again until the attempt with this many retries has started."""
    manual: bool = False
    force: bool = False

    def dumps(self) -> str:
        return json.dumps(self)

    @classmethod
    def loads(cls, text: str) -> "Ticket":
        return cls(*json.loads(text)[: len(cls._fields)])  # A later release may append fields.


class Start(NamedTuple):
    """A process's request to start a run."""

    ticket: Ticket
    token: str
    retries: int = 0
    acks_late: bool = False
    redelivered: bool = False
    worker: str | None = None

    @property
    def is_resent(self) -> bool:
        """Whether beat will publish another message if this one is dropped."""
        return self.ticket.resent_at_retry == self.retries


class Ending(NamedTuple):
    outcome: str
    error: str | None = None
    traceback: str | None = None
    figures: str | None = None
    again: bool = False
    """Celery would deliver the message again, so the run stays owed."""
    retry_at: float = 0


class Skip(NamedTuple):
    reason: str
    retry_in: float = 1.0
