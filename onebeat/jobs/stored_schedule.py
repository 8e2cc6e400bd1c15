"""The stored entries as a source of due entries. A beat holds only the batch that it publishes."""

import json
import logging
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa
from kombu.utils.json import loads

from onebeat.errors import describe
from onebeat.jobs import records, rules, stored, stored_edits
from onebeat.jobs.celery_schedules import for_monitors
from onebeat.jobs.entries import Entry
from onebeat.jobs.model import EXPIRED, FAILED, PLAIN, Ending, JobState, Pending
from onebeat.jobs.outbox import Due, Outbox
from onebeat.jobs.publishing import Message
from onebeat.jobs.schedules import STAND_IN, UNREADABLE, load, load_to_watch
from onebeat.jobs.stored import Row
from onebeat.ledger import SHORT_DEADLINE

log = logging.getLogger("celery.beat")

_POLL = 0.2
# While another beat has locked all that is due.
_WAIT_FOR_OTHERS = 0.02
_TOO_LATE = Ending(EXPIRED, "no beat could publish it before it expired")


class Definition(NamedTuple):
    """What the outbox reads of Celery's ScheduleEntry."""

    name: str
    schedule: Any
    args: list[Any]
    kwargs: dict[str, Any]
    options: dict[str, Any]


class StoredSchedule:
    """A source that mirrors another store in the same table is a subclass with its own `name`."""

    name = stored.STORED
    reports_runs = False
    """Whether to count each run in its row's `unreported`."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox, self._stores = outbox, outbox.stores
        self._next_look = -math.inf

    def take_due(self, now: float, limit: int) -> list[Message]:
        """Nothing is recorded while the broker is away, so an outage owes one run."""
        self._next_look = now + _POLL
        if not self._outbox.publisher.up:
            return []
        # While this waits for a ledger that hangs, beat runs no safe job either.
        earliest = self._stores.ledger.read(
            partial(stored.earliest, source=self.name), SHORT_DEADLINE
        )
        if earliest > now:
            self._next_look = min(self._next_look, earliest)
            return []
        messages, taken = self.take_batch(now, limit)
        self._next_look = now if taken else now + _WAIT_FOR_OTHERS
        return messages

    def take_batch(self, now: float, limit: int) -> tuple[list[Message], int]:
        """What to publish, and how many rows were dealt with."""

        def take(db: sa.Connection) -> tuple[list[Message], int]:
            rows = stored.due(db, self.name, now, limit, lock=True)
            return self.record(db, rows, now), len(rows)

        return self._stores.ledger.write(take)

    def record(self, db: sa.Connection, rows: Sequence[Row], now: float) -> list[Message]:
        """Owe a run of each of these locked, due rows, and move it on to its next due time."""
        jobs = records.lock(db, (row.name for row in rows))
        dues, late, after = [], [], []
        unreadable: dict[Row, str] = {}
        for row in rows:
            job = jobs.get(row.name)
            if stored_edits.is_dropped(row, now):
                continue
            if job and job.paused:
                after.append(row._replace(held=True))
                continue
            try:
                due = self._due(row, job, now)
            except Exception as error:  # Such as a zone that this machine lacks.
                unreadable[row] = f"beat cannot read its entry: {describe(error)}"
                after.append(row._replace(next_due=now + STAND_IN.seconds))
                continue
            if row.catch_up is not None and now - due.at > row.catch_up:
                late.append(due)
            else:
                dues.append(due)
                row = row._replace(unreported=row.unreported + self.reports_runs)
            after.append(row._replace(next_due=due.next_due, last_due=due.at, changed_at=now))
        messages = self._outbox.record(db, dues, now) if dues else []
        if late:
            self._outbox.pass_over(db, late, _TOO_LATE, now)
        if unreadable:
            report_unreadable(db, unreadable, now)
        stored.save(db, (row for row in after if row.removed_at is None))
        removed = [row.name for row in rows if row.removed_at is not None]
        stored.delete(db, removed)
        stored_edits.retire(db, removed, now)
        return messages

    def next_due(self) -> float:
        return self._next_look

    def entries(self, runs: Sequence[Pending]) -> list[Entry | None]:
        by_hand = [run.job for run in runs if run.payload is None]
        rows = self._stores.ledger.read(lambda db: stored.read(db, by_hand)) if by_hand else {}
        found: list[Entry | None] = []
        for run in runs:
            row = rows.get(run.job)
            if run.payload is not None:
                row = Row(run.job, self.name, *json.loads(run.payload))
            try:
                found.append(row and self.entry(row))
            except Exception as error:
                log.error("Cannot read the entry %s: %s", run.job, describe(error))
                found.append(None)
        return found

    def close(self) -> None:
        pass

    def entry(self, row: Row) -> Entry:
        schedule, task = load(row.schedule), self._outbox.app.tasks.get(row.task)
        mode = task.mode if hasattr(task, "job_name") else PLAIN
        definition = Definition(row.name, for_monitors(schedule), *loads(row.call))
        return Entry(
            *(row.name, row.name, row.name, row.task, mode, schedule, row.catch_up, definition),
            source=self.name,
            payload=json.dumps([row.task, row.schedule, row.call]),
        )

    def _due(self, row: Row, job: JobState | None, now: float) -> Due:
        """After an outage, only the latest of the missed due times is run."""
        entry, at = self.entry(row), row.next_due or now
        coming = row.due_after(at)
        last = min(now, row.ends or now, row.removed_at or now)
        if coming is not None and coming <= last:
            at = entry.schedule.due(last)
            coming = row.due_after(at)
        if row.catch_up is not None:  # Celery counts `expires` from the publish.
            entry.definition.options["expires"] = max(at + row.catch_up - now, 0.001)
        # A job's due times must rise, and a one-off may have been moved to before its last run.
        if job and at < job.queued_due and row.is_once:
            at = job.queued_due + 0.001
        return Due(entry, at, coming)


def report_unreadable(db: sa.Connection, unreadable: dict[Row, str], now: float) -> None:
    """Count a failure of each row's job, which is then alerted on as any other."""
    blank, new = STAND_IN.text, [row.new_job() for row in unreadable]
    new = [
        j._replace(schedule=blank) if load_to_watch(j.schedule) is UNREADABLE else j for j in new
    ]
    jobs = records.lock_or_add(db, new)
    for row, cause in unreadable.items():
        log.error("%s: %s", row.name, cause)
        records.update(db, [(job := jobs[row.name], rules.ended(job, FAILED, cause, now, now))])
