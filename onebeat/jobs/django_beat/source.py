"""django-celery-beat's rows as a source of due entries."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from onebeat import runtime, threads
from onebeat.claims import MINE
from onebeat.errors import Unavailable
from onebeat.jobs import sightings, stored
from onebeat.jobs.agenda import POLL
from onebeat.jobs.django_beat import copies
from onebeat.jobs.django_beat.copies import Conf, Origin
from onebeat.jobs.django_beat.mirror import Mirror
from onebeat.jobs.django_beat.rows import needs_copying
from onebeat.jobs.django_beat.tables import Tables
from onebeat.jobs.django_beat.twins import Twins
from onebeat.jobs.outbox import Outbox
from onebeat.jobs.publishing import Message
from onebeat.jobs.running import new_token
from onebeat.jobs.schedules import DAY, load
from onebeat.jobs.stored_schedule import StoredSchedule

# The other sources wait for this one, once, when the app's database hangs.
_DEADLINE = 2.0
_LEASE = 5.0
_LAST_WRITE = 5.0
_CLAIM = "django-celery-beat:"
# Replicas with other ledgers claim nothing until they have seen this one.
_UNTIL_SIGHTED = 3.0


class DjangoSchedule(StoredSchedule):
    name = stored.DJANGO
    reports_runs = True

    def __init__(self, outbox: Outbox, beat_schedule: Mapping[str, Any]) -> None:
        """Make it before the source of `beat_schedule`, whose new entries go on from their rows."""
        super().__init__(outbox)
        self._conf, self._tables = Conf.of(outbox.app), Tables()
        twins = Twins(outbox.app, beat_schedule, self._conf.zone)
        self._started_at = self._stores.redis.now()
        with suppress(Unavailable):
            sightings.note_other_ledgers(runtime.current())
        with suppress(Unavailable):
            twins.hand_over(self._tables, self._stores, 2 * _DEADLINE)
        self._mirror = Mirror(self._tables, twins, self._stores, self._conf)
        self._closed = threading.Event()
        threads.repeat("django-compare", self._mirror.compare_if_changed, POLL, self._closed)
        threads.repeat("django-write-back", self._mirror.write_back, POLL, self._closed)

    def take_batch(self, now: float, limit: int) -> tuple[list[Message], int]:
        """A copy only says when to look. What runs is the row as it is now."""
        stores, token = self._stores, new_token()
        before = stores.ledger.read(lambda db: stored.due(db, self.name, now, limit))
        if not (names := [copy.name for copy in before]):
            return [], 0
        rows = self._mirror.runnable(names, _DEADLINE)
        claimed: dict[str, float] = {}

        def take(db: sa.Connection) -> list[Message]:
            current = stored.lock(db, names)
            # Otherwise another beat has got to the copy, and what was read of its row may be old.
            untouched = [copy.name for copy in before if current.get(copy.name) == copy]
            fresh = copies.refresh(db, untouched, rows, self._conf, now)
            due = [copy for copy in fresh if copy.next_due is not None and copy.next_due <= now]
            stored.save(db, set(fresh).difference(due))
            if due and sightings.recent(db, now).split_ledger:
                claimed.update(self._claim(db, due, token, now))
                due = [copy for copy in due if copy.name in claimed]
            return self.record(db, due, now) if due else []

        messages = stores.ledger.write(take)
        if claimed:
            stores.hold(
                stores.windows, [(_CLAIM + n, at, now + DAY) for n, at in claimed.items()], token
            )
        self._mirror.doubt(
            copy.name
            for copy in before
            if copy.name not in rows
            or needs_copying(Origin.of(copy.origin).version, rows[copy.name].version)
        )
        return messages, len(names)

    def close(self) -> None:
        self._closed.set()
        with suppress(Unavailable, TimeoutError):  # So that a switch back repeats nothing.
            threads.within(_LAST_WRITE, self._mirror.write_back)
        self._tables.close()

    def _claim(
        self, db: sa.Connection, due: Sequence[stored.Row], token: str, now: float
    ) -> dict[str, float]:
        """Replicas that have a ledger each agree through Redis on who runs a due time."""
        times = [max(copy.next_due or 0, load(copy.schedule).due(now)) for copy in due]
        asked = [(_CLAIM + copy.name, at, 0) for copy, at in zip(due, times, strict=True)]
        claimed = {}
        if now > self._started_at + _UNTIL_SIGHTED:
            answers = self._stores.windows.take(asked, token, _LEASE)
            for copy, at, answer in zip(due, times, answers, strict=True):
                if answer == MINE:
                    claimed[copy.name] = at
        # The other replica will have written its run to the row by the next look.
        stored.save(db, (c._replace(next_due=now + 2 * POLL) for c in due if c.name not in claimed))
        return claimed
