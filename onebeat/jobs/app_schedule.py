"""The app's `beat_schedule` as a source of due entries."""

import math
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import sqlalchemy as sa

from onebeat import runtime, threads
from onebeat.batches import batched
from onebeat.claims import MINE, THEIRS
from onebeat.errors import Unavailable
from onebeat.jobs import control, identity, records, rules, sightings
from onebeat.jobs.agenda import Agenda, Slot
from onebeat.jobs.entries import Entry, source_name
from onebeat.jobs.fail_open import FailOpen
from onebeat.jobs.model import EXPIRED, IN_DOUBT, PLAIN, SAFE, Ending, Pending
from onebeat.jobs.outbox import Due, Outbox
from onebeat.jobs.publishing import Message
from onebeat.jobs.running import new_token
from onebeat.jobs.tables import jobs
from onebeat.redis_client import DEADLINE

TOUCH_EVERY = 15.0
RETIRE_AFTER = 40.0

_RETIRE_EVERY = 5.0
_UNTIL_REGISTERED = 0.1
_BATCH = 500
_MOST_PAUSED = 10_000
# Short, so that a beat that dies while it records a due time delays little.
_LEASE = 2.0
_TOO_LATE = Ending(EXPIRED, "no beat could publish it within the entry's bound on catching up")


class AppSchedule:
    def __init__(self, outbox: Outbox, entries: Collection[Entry]) -> None:
        self.name = source_name(outbox.app)
        self._outbox, self._stores = outbox, outbox.stores
        self._started_at = now = self._stores.redis.fresh_now()
        self._agenda = Agenda(entries, now)
        self._fail_open = FailOpen(outbox, Agenda((e for e in entries if e.mode == SAFE), now))
        self._by_job: dict[str, Entry] = {}
        self.registered = threading.Event()
        self._closed = threading.Event()
        self._touched_at = self._retired_at = -math.inf
        self._in_touch_since = math.inf
        threads.repeat("schedule-sync", self._sync, 1, self._closed)
        self.registered.wait(0.25)

    def take_due(self, now: float, limit: int) -> list[Message]:
        try:
            is_ready = self.registered.is_set()
            return self._record(self._agenda.take(now, limit), now) if is_ready else []
        except Unavailable:
            return []
        finally:
            self._agenda.put_back(now)
            self._fail_open.step(now, limit)

    def next_due(self) -> float:
        is_ready, soon = self.registered.is_set(), self._stores.redis.now() + _UNTIL_REGISTERED
        return min(self._agenda.next_look if is_ready else soon, self._fail_open.agenda.next_look)

    def entries(self, runs: Sequence[Pending]) -> list[Entry | None]:
        return [self._by_job.get(run.job) for run in runs]

    def close(self) -> None:
        self._closed.set()
        self._fail_open.close()

    def _record(self, slots: Sequence[Slot], now: float) -> list[Message]:
        """Nothing is recorded while the broker or a store is away, so an outage owes one run."""
        stores, outbox, token = self._stores, self._outbox, new_token()
        if not (slots and outbox.publisher.up and stores.ledger.up):
            return []
        late = [slot for slot in slots if slot.is_too_late(now)]
        plain = [slot for slot in slots if slot.entry.mode == PLAIN and not slot.is_too_late(now)]
        wanted = [slot for slot in slots if slot.entry.mode != PLAIN and not slot.is_too_late(now)]
        # Replicas that have a ledger each agree through Redis on who publishes a plain task.
        mine: list[Slot] = []
        theirs: list[Slot] = []
        wiped_at = 0.0
        with suppress(Unavailable):
            if plain:
                wiped_at = stores.redis_remembers_since()
                asked = [(slot.entry.job, slot.due, 0) for slot in plain]
                for slot, got in zip(plain, stores.windows.take(asked, token, _LEASE), strict=True):
                    if got != THEIRS:
                        (mine if got == MINE else theirs).append(slot)

        def record(db: sa.Connection) -> tuple[list[Message], Collection[str]]:
            dealt_with = [*late, *theirs, *mine, *wanted]
            paused = {n for n, job in records.lock(db, _names(dealt_with)).items() if job.paused}
            forgotten = []
            if late:
                outbox.pass_over(db, _dues(late), _TOO_LATE, now)
            if sightings.recent(db, now).split_ledger:
                forgotten = [slot for slot in mine if slot.due < wiped_at]
                outbox.pass_over(db, _dues(theirs), None, now)
                outbox.pass_over(db, _dues(forgotten), Ending(IN_DOUBT, rules.FORGOTTEN), now)
            return outbox.record(db, _dues([*wanted, *mine]), now), paused

        try:
            messages, paused = stores.ledger.write(record, DEADLINE + len(slots) / 200)
            for slot in (*late, *theirs, *mine, *wanted):
                slot.settled = slot.entry.job not in paused
        finally:
            if done := [(s.entry.job, s.due, s.next_due) for s in mine if s.settled]:
                stores.hold(stores.windows, done, token)
            if undone := [slot.entry.job for slot in mine if not slot.settled]:
                stores.release(stores.windows, undone, token)
        return messages

    def _sync(self) -> None:
        """Tell the ledger of this beat's entries and learn of pauses, off the path of a tick."""
        stores = self._stores
        try:
            if not self.registered.is_set():
                self._register()
            paused = stores.ledger.read(_paused)
            self._agenda.paused = self._fail_open.agenda.paused = paused
            stores.note_paused(paused)
            self._in_touch_since = min(self._in_touch_since, time.monotonic())
            if abs(stores.redis.now() - self._touched_at) > TOUCH_EVERY:
                self._touch()
            # After an outage of the ledger, the other beats get time to touch their jobs first.
            settled_at = self._in_touch_since + TOUCH_EVERY
            if time.monotonic() - max(settled_at, self._retired_at) > _RETIRE_EVERY:
                self._retire_unlisted()
        except Unavailable:
            self._in_touch_since = math.inf
            raise

    def _register(self) -> None:
        ledger, now = self._stores.ledger, self._stores.redis.now()
        entries = [slot.entry for slot in self._agenda.slots]
        identities = ledger.read(partial(identity.identify, entries=entries), 60)
        named = {entry.name: replace(entry, job=identities[entry.name]) for entry in entries}
        since: dict[str, float | None] = {}
        for batch in batched(named.values(), _BATCH):
            register = partial(identity.register, entries=batch, started_at=self._started_at)
            since |= {n: job.since for n, job in ledger.write(partial(register, now=now)).items()}
        for slot in (*self._agenda.slots, *self._fail_open.agenda.slots):
            slot.entry = named[slot.entry.name]
            slot.since = since[slot.entry.job]
        self._by_job = {entry.job: entry for entry in named.values()}
        self._touched_at = now
        self.registered.set()
        with suppress(Unavailable):
            sightings.note_other_ledgers(runtime.current())

    def _touch(self) -> None:
        now = self._stores.redis.now()
        for names in batched(self._by_job, _BATCH):
            self._stores.ledger.write(partial(_touch, names=names, now=now))
        self._touched_at = now

    def _retire_unlisted(self) -> None:
        ledger, now = self._stores.ledger, self._stores.redis.now()
        self._retired_at = time.monotonic()
        unlisted = jobs.c.listed_at.is_not(None), jobs.c.listed_at < now - RETIRE_AFTER
        query = sa.select(jobs.c.name).where(*unlisted, jobs.c.source == self.name).limit(_BATCH)
        if names := ledger.read(lambda db: db.scalars(query).all()):
            ledger.write(lambda db: control.retire(db, names, now))


def _dues(slots: Sequence[Slot]) -> list[Due]:
    return [Due(slot.entry, slot.due, slot.next_due) for slot in slots]


def _names(slots: Sequence[Slot]) -> list[str]:
    return [slot.entry.job for slot in slots]


def _paused(db: sa.Connection) -> frozenset[str]:
    return frozenset(
        db.scalars(sa.select(jobs.c.name).where(sa.text("paused")).limit(_MOST_PAUSED))
    )


def _touch(db: sa.Connection, names: Sequence[str], now: float) -> None:
    """Note that a beat still has these jobs, leaving a newer beat's description as it is."""
    mine = jobs.c.name.in_(names)
    db.execute(sa.select(jobs.c.name).where(mine).order_by(jobs.c.name).with_for_update()).all()
    db.execute(sa.update(jobs).where(mine).values(seen_at=now, listed_at=now, retired_at=None))
