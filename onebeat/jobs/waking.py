"""Beat's part for a WindowTask: wake it, and leave the claim to whoever runs it."""

import math
import secrets
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from onebeat import threads
from onebeat.broker import Publisher
from onebeat.claims import MINE, Hold
from onebeat.errors import Unavailable
from onebeat.jobs import publishing, rules
from onebeat.jobs.agenda import Slot
from onebeat.jobs.stores import Stores

_PUBLISH_LEASE = 1.0
_MOST_RUNS_HERE = 32


class Waker:
    def __init__(self, app: Any, stores: Stores, publisher: Publisher) -> None:
        self._app, self._stores, self._publisher = app, stores, publisher
        self._running_here: dict[Slot, tuple[threading.Thread, float]] = {}

    def wake(self, slots: Sequence[Slot], now: float) -> None:
        """Enqueue each window that is not done, running, freshly queued or backing off."""
        token = secrets.token_hex(8)
        try:
            slots = self._unattended(slots, now, token)
        except Unavailable:
            slots = [slot for slot in slots if self._goes_without_redis(slot, now)]
        if not slots:
            return
        fates = publishing.publish(self._app, self._publisher, [(s.entry, s.due) for s in slots])
        queued = []
        for slot, fate in zip(slots, fates, strict=True):
            if fate.outcome in (rules.SENT, rules.FAILED):
                slot.queued_until = now + slot.patience(now)
                queued.append(Hold(slot.entry.job, slot.due, "queued", slot.queued_until))
            elif slot.entry.mode == rules.SAFE:
                self._run_here(slot)
        with suppress(Unavailable):
            self._stores.wakes.confirm(queued, token)

    def close(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        for thread, _ in self._running_here.values():
            thread.join(max(deadline - time.monotonic(), 0))

    def _unattended(self, slots: Sequence[Slot], now: float, token: str) -> list[Slot]:
        free = []
        claims = self._stores.claims.peek(slot.entry.job for slot in slots)
        for slot, claim in zip(slots, claims, strict=True):
            if (claim.mark or 0) >= slot.due:
                slot.settle()
            elif claim.leased_until > now:
                slot.waiting_since = None
            else:
                free.append(slot)
        wanted = [(slot.entry.job, slot.due, 0) for slot in free]
        answers = self._stores.wakes.take(wanted, token, _PUBLISH_LEASE) if free else []
        return [slot for slot, answer in zip(free, answers, strict=True) if answer == MINE]

    def _goes_without_redis(self, slot: Slot, now: float) -> bool:
        # A broker that has died may have taken the message with it.
        queued = now < slot.queued_until and self._publisher.up
        return slot.entry.mode == rules.SAFE and not queued and now >= slot.backing_off_until

    def _run_here(self, slot: Slot) -> None:
        """No worker can be reached, so the job runs in beat."""
        clock = time.monotonic()
        self._running_here = {
            each: (thread, limit)
            for each, (thread, limit) in self._running_here.items()
            if thread.is_alive() and clock < limit
        }
        if slot not in self._running_here and len(self._running_here) < _MOST_RUNS_HERE:
            task = self._app.tasks[slot.entry.task]
            limit = slot.entry.source.options.get("time_limit") or task.time_limit or math.inf
            thread = threads.spawn("job", self._apply, task, slot, slot.due)
            self._running_here[slot] = thread, clock + limit + rules.LEASE

    def _apply(self, task: Any, slot: Slot, due: float) -> None:
        self._app.set_current()
        args, kwargs, headers = publishing.call_of(slot.entry, due)
        result = task.apply(args, kwargs, headers=headers, throw=False).result
        now = self._stores.redis.now()
        if slot.due != due:
            return
        if not isinstance(result, dict):
            slot.backing_off_until = now + slot.patience(now)
        elif result["outcome"] == "ran" or result["reason"] == rules.DONE:
            slot.settle()
