"""Beat's transactional outbox: a due time is recorded in the ledger, and then published."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple, Protocol

import sqlalchemy as sa

from onebeat.broker import Publisher
from onebeat.errors import Unavailable
from onebeat.jobs import publishing, queues, records, rules, sightings, transitions
from onebeat.jobs.entries import Entry
from onebeat.jobs.model import (
    BARE,
    BUILT_IN,
    FAILED,
    IN_DOUBT,
    PLAIN,
    QUEUED,
    SENT,
    SKIPPED,
    WRAPPED,
    Ending,
    JobState,
    Pending,
    Run,
)
from onebeat.jobs.publishing import REFUSED, Message, PublishResult
from onebeat.jobs.sightings import Sightings
from onebeat.jobs.stores import Stores

FIRST_CHECK = 3.0
# How long other beats leave a run to the one that is publishing it. A bare one cannot be resent.
_PUBLISH_LEASE = {BARE: 15.0, WRAPPED: 3.0, BUILT_IN: 3.0}


class Due(NamedTuple):
    entry: Entry
    at: float
    next_due: float | None
    """None if the entry will not be due again."""


class Source(Protocol):
    """Where the scheduler's entries come from. Its methods may raise `Unavailable`."""

    name: str
    """The `source` of its entries."""

    def take_due(self, now: float, limit: int) -> list[Message]:
        """Pass up to `limit` due entries to `Outbox.record`, and return what that gives."""

    def next_due(self) -> float:
        """When `take_due` should be called again. It is called at least twice a second."""

    def entries(self, runs: Sequence[Pending]) -> list[Entry | None]:
        """Each run's entry, to publish it again; None leaves the run to another beat."""

    def close(self) -> None: ...


class Outbox:
    def __init__(self, scheduler: Any, stores: Stores, publisher: Publisher) -> None:
        self.app, self.stores, self.publisher = scheduler.app, stores, publisher
        self._scheduler = scheduler

    def record(self, db: sa.Connection, dues: Sequence[Due], now: float) -> list[Message]:
        """Make each due time owed, once for all beats, in the source's own transaction.

        Returns what is to be published once that has been committed. A paused job is passed by.
        """
        known = records.lock_or_add(db, [_new_job(due) for due in dues])
        seen, after = sightings.recent(db, now), dict(known)
        windows = [due.entry.job for due in dues if due.entry.mode != PLAIN]
        # A WindowTask runs only its current window, so that one replaces any that is still queued.
        earlier = {
            run.job: run
            for run in (records.pending_of(db, windows) if windows else ())
            if run.mode != PLAIN and run.state == QUEUED and not run.manual
        }
        owed, replaced, unreported = [], [], []
        for due in dues:
            entry, job = due.entry, after[due.entry.job]
            if job.paused or due.at <= job.queued_due:
                continue
            after[job.name] = job = _advanced(job, due)
            if due.at <= job.due and (entry.mode == PLAIN or rules.is_settled(job, due.at)):
                continue
            run = self.addressed(entry, _pending(self.app, job, due, now), seen, now)
            # Workers that claim nothing may still have a new WindowTask as the plain task it was.
            if entry.mode == PLAIN or (job.mode == PLAIN and run.form == BARE):
                run = run._replace(mode=PLAIN)
                job = job._replace(due=due.at, start=run.start)
            elif last := earlier.pop(job.name, None):
                replaced.append(last.id)
                if last.form == BARE and last.due > job.due:  # Any worker may have run it.
                    unreported.append(_as_sent(last, self.stores.replica))
                if last.overdue_at and last.due > job.due:
                    run = run._replace(overdue_at=last.overdue_at)
            if run.mode != PLAIN and job.token and job.alive_until > now:
                run = run._replace(
                    form=None, check_at=now + FIRST_CHECK
                )  # After the run under way.
            after[job.name] = job._replace(mode=run.mode)
            owed.append(Message(entry, run))
        records.update(db, ((known[name], job) for name, job in after.items()))
        records.drop_pending(db, replaced)
        records.save_runs(db, unreported)
        records.add_pending(db, (message.run for message in owed))
        return [message for message in owed if message.run.form]

    def pass_over(
        self, db: sa.Connection, dues: Sequence[Due], ending: Ending | None, now: float
    ) -> None:
        """Deal with due times that are not to run. `ending` is what the history says of them."""
        known = records.lock_or_add(db, [_new_job(due) for due in dues])
        changes, history = [], []
        for due in dues:
            job = known[due.entry.job]
            if job.paused or due.at <= max(job.queued_due, job.due):
                continue
            after = _advanced(job, due)
            if ending:
                since, replica = rules.span_start(job, due.at), self.stores.replica
                run = Run(job.name, now, "passed over", due.at, since, replica, ending.outcome)
                history.append(run._replace(error=ending.error))
                if ending.outcome == IN_DOUBT:
                    after = rules.ended(after, IN_DOUBT, ending.error, now, now)
            changes.append((job, after))
        records.update(db, changes)
        records.save_runs(db, history)

    def addressed(self, entry: Entry, run: Pending, seen: Sightings, now: float) -> Pending:
        """`run` with its queue and form, to be saved before it is published."""
        queue = queues.queue_of(self.app, entry)
        form = run.form if run.form == WRAPPED else self._form(entry, run, queue, seen)
        lease = _PUBLISH_LEASE[form]
        return run._replace(queue=queue, form=form, published_at=None, check_at=now + lease)

    def publish(self, messages: Sequence[Message]) -> None:
        """Publish runs that `addressed` has prepared and the ledger has saved."""
        stores = self.stores
        with suppress(Unavailable):  # So that an earlier wipe is not taken for the loss of these.
            stores.redis_remembers_since()
        results = self.send(messages)
        now = stores.redis.now()
        stores.record(lambda db: self._confirm(db, messages, results, now))

    def send(self, messages: Sequence[Message]) -> list[PublishResult]:
        ledger, now = self.stores.ledger.known_as or "", self.stores.redis.now()
        return publishing.publish(self._scheduler, self.publisher, messages, ledger, now)

    def _form(self, entry: Entry, run: Pending, queue: str, seen: Sightings) -> str:
        if getattr(self.app.tasks.get(entry.task), "job", None) and entry.mode != PLAIN:
            return BUILT_IN
        if self.app.conf.task_protocol == 1 or (run.mode == PLAIN and seen.split_ledger):
            return BARE
        return WRAPPED if seen.has_claiming_worker(queue) else BARE

    def _confirm(
        self,
        db: sa.Connection,
        messages: Sequence[Message],
        results: Sequence[PublishResult],
        now: float,
    ) -> None:
        records.lock(db, (run.job for _, run in messages))
        current = records.pending_by_id(db, [run.id for _, run in messages])
        changes, ends = [], []
        for (entry, sent), result in zip(messages, results, strict=True):
            run = current.get(sent.id)
            if not run or (run.state, run.check_at) != (QUEUED, sent.check_at):
                if run and run.headers is None:  # A worker or another beat has been quicker.
                    changes.append((run, run._replace(headers=result.headers)))
                continue
            after = run._replace(headers=run.headers or result.headers)
            if result.outcome == FAILED or (result.outcome == SKIPPED and run.headers is None):
                ends.append((run, Ending(result.outcome, result.error)))
            elif result.outcome == REFUSED:  # No bare message exists, so the form is open again.
                form = None if run.form == BARE else run.form
                changes.append((run, after._replace(form=form, check_at=now)))
            elif result.outcome == IN_DOUBT:
                changes.append((run, after._replace(check_at=now)))
            elif run.mode == PLAIN and not run.queue:
                ends.append((run, Ending(SENT)))
            else:
                check_at = now + FIRST_CHECK + _delay(entry, now)
                changes.append((run, after._replace(published_at=now, check_at=check_at)))
        records.update(db, changes)
        if ends:
            transitions.close_unstarted(db, ends, self.stores.replica, now)


def _new_job(due: Due) -> JobState:
    return due.entry.new_job(since=due.at - 0.001)


def _as_sent(run: Pending, replica: str) -> Run:
    outcome = SENT if run.published_at else IN_DOUBT
    return Run(run.job, run.recorded_at, run.id, run.due, run.start, replica, outcome, id=run.id)


def _advanced(job: JobState, due: Due) -> JobState:
    """`job` once a beat has dealt with `due`."""
    entry, coming = due.entry, due.next_due
    if job.listed_at is None:  # An entry of `beat_schedule` is described when its beat starts.
        job = job._replace(task=entry.task, schedule=entry.schedule.text, source=entry.source)
        job = job._replace(since=job.since or due.at - 0.001)
    expected_at = coming and coming + rules.grace(coming - due.at)
    if entry.payload and job.listed_at is None:  # A stored entry's own row says when it is due.
        expected_at = None
    return job._replace(queued_due=due.at, expected_at=expected_at, retired_at=None)


def _pending(app: Any, job: JobState, due: Due, now: float) -> Pending:
    entry = due.entry
    grace = rules.grace(due.next_due - due.at) if due.next_due else rules.LONGEST_GRACE
    expires = getattr(app.tasks.get(entry.task), "expires", None)
    expires = entry.definition.options.get("expires", expires)
    return Pending(
        *(str(uuid.uuid4()), job.name, due.at, rules.span_start(job, due.at), entry.mode, now),
        source=entry.source,
        overdue_at=now + _delay(entry, now) + grace,
        expires_at=now + expires if isinstance(expires, int | float) else None,
        payload=entry.payload,
    )


def _delay(entry: Entry, now: float) -> float:
    """How long a worker is to hold the message before it starts."""
    countdown, eta = map(entry.definition.options.get, ("countdown", "eta"))
    if isinstance(countdown, int | float):
        return countdown
    return max(eta.timestamp() - now, 0) if isinstance(eta, datetime) else 0
