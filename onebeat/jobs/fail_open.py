"""Keeps the jobs that are safe to repeat running while the outbox cannot work.

Without the ledger their messages are published unrecorded. Without the broker they run in beat.
"""

import logging
import math
import threading
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress

from celery import signature
from kombu.utils.functional import maybe_list

from onebeat import threads
from onebeat.claims import MINE, Claims, Hold
from onebeat.errors import Unavailable
from onebeat.jobs import publishing, rules, sightings
from onebeat.jobs.agenda import Agenda, Slot
from onebeat.jobs.model import BARE, HEADER, IN_DOUBT, SAFE, Pending
from onebeat.jobs.outbox import Outbox
from onebeat.jobs.publishing import REFUSED, Message
from onebeat.jobs.running import new_token

log = logging.getLogger("celery.beat")

_PUBLISH_LEASE = 1.0
_PATIENCE = 5.0, 60.0
_MOST_RUNS_HERE = 32
_LAST_RUNS = 5.0


class FailOpen:
    def __init__(self, outbox: Outbox, agenda: Agenda) -> None:
        self.agenda = agenda
        self._outbox, self._stores = outbox, outbox.stores
        self._queued = Claims(self._stores.redis, "wake")
        """Held while a window's message is fresh, so that no other beat publishes one."""
        self._seen = sightings.Sightings({})
        self._seen_at = -math.inf
        # These two hold, for a slot, its due time and until when to leave that window alone.
        self._queued_until: dict[Slot, tuple[float, float]] = {}
        self._backing_off_until: dict[Slot, tuple[float, float]] = {}
        self._running_here: dict[Slot, tuple[threading.Thread, float]] = {}

    def step(self, now: float, limit: int) -> None:
        """Also while all is well, to know which windows are done when both stores have gone."""
        try:
            slots = [slot for slot in self.agenda.take(now, limit) if not slot.is_too_late(now)]
            slots = self._unattended(slots, now) if slots else []
            if slots and not self._outbox.publisher.up:
                for slot in slots:
                    self._run_here(slot, now)
            elif slots and not self._stores.ledger.up:
                self._publish(slots, now)
            elif slots and abs(now - self._seen_at) > sightings.EVERY:
                self._seen_at = now
                threads.spawn("sightings", self._read_sightings, now)
        finally:
            self.agenda.put_back(now)

    def close(self) -> None:
        deadline = time.monotonic() + _LAST_RUNS
        for thread, _ in self._running_here.values():
            thread.join(max(deadline - time.monotonic(), 0))

    def _read_sightings(self, now: float) -> None:
        with suppress(Unavailable):
            self._seen = self._stores.ledger.read(lambda db: sightings.recent(db, now))

    def _unattended(self, slots: list[Slot], now: float) -> list[Slot]:
        """Those that Redis does not know to be done or running."""
        try:
            claims = self._stores.windows.peek(slot.entry.job for slot in slots)
        except Unavailable:
            return slots
        for slot, claim in zip(slots, claims, strict=True):
            slot.settled = (claim.mark or 0) >= slot.due
        return [
            slot
            for slot, claim in zip(slots, claims, strict=True)
            if not slot.settled and claim.leased_until <= now
        ]

    def _publish(self, slots: Sequence[Slot], now: float) -> None:
        slots = [s for s in slots if self._queued_until.get(s, (0, 0)) <= (s.due, now)]
        token = new_token()
        with suppress(Unavailable):
            wanted = [(slot.entry.job, slot.due, 0) for slot in slots]
            answers = self._queued.take(wanted, token, _PUBLISH_LEASE) if slots else []
            slots = [slot for slot, answer in zip(slots, answers, strict=True) if answer == MINE]
        if not slots:
            return
        messages, holds = [self._message(slot, now) for slot in slots], []
        for slot, (_, run), result in zip(
            slots, messages, self._outbox.send(messages), strict=True
        ):
            if result.outcome in (REFUSED, IN_DOUBT):
                self._run_here(slot, now)
            else:
                until = slot.next_due if run.form == BARE else now + _patience(slot, now)
                self._queued_until[slot] = slot.due, until
                holds.append(Hold(slot.entry.job, slot.due, "queued", until))
        with suppress(Unavailable):
            self._queued.confirm(holds, token)

    def _message(self, slot: Slot, now: float) -> Message:
        run = Pending(str(uuid.uuid4()), slot.entry.job, slot.due, 0, SAFE, now)
        return Message(slot.entry, self._outbox.addressed(slot.entry, run, self._seen, now))

    def _run_here(self, slot: Slot, now: float) -> None:
        clock = time.monotonic()
        self._running_here = {
            each: (thread, limit)
            for each, (thread, limit) in self._running_here.items()
            if thread.is_alive() and clock < limit
        }
        if self._backing_off_until.get(slot, (0, 0)) > (slot.due, now):
            return
        if slot not in self._running_here and len(self._running_here) < _MOST_RUNS_HERE:
            task = self._outbox.app.tasks[slot.entry.task]
            limit = slot.entry.definition.options.get("time_limit") or task.time_limit or math.inf
            thread = threads.spawn("job", self._apply, slot, self._message(slot, now))
            self._running_here[slot] = thread, clock + limit + rules.LEASE

    def _apply(self, slot: Slot, message: Message) -> None:
        app, (entry, run) = self._outbox.app, message
        app.set_current()
        options = entry.definition.options
        ticket = publishing.ticket_of(message, "")._replace(id="")
        headers = {**(options.get("headers") or {}), HEADER: ticket.dumps()}
        errbacks = [
            signature(each, app=app) for each in maybe_list(options.get("link_error")) or ()
        ]
        result = (
            app.tasks[entry.task]
            .apply(
                *publishing.arguments_of(entry), headers=headers, link_error=errbacks, throw=False
            )
            .result
        )
        ran = isinstance(result, dict) and result["outcome"] == "ran"
        if not isinstance(result, dict):
            now = self._stores.redis.now()
            self._backing_off_until[slot] = run.due, now + _patience(slot, now)
        elif slot.due == run.due and (ran or result["reason"] == rules.DONE):
            slot.settled = True
        for link in maybe_list(options.get("link")) or () if ran else ():
            callback = signature(link, app=app)  # No worker can be reached for it either.
            (callback.apply if callback.task in app.tasks else callback.apply_async)((result,))


def _patience(slot: Slot, now: float) -> float:
    """How long to leave a window alone. It grows, so that a stalled queue is not flooded."""
    return min(max(now - slot.due, _PATIENCE[0]), _PATIENCE[1])
