"""Which entries of `beat_schedule` to look at, and when. Pure bookkeeping: time is passed in."""

import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from onebeat.jobs.entries import Entry

POLL = 0.5


@dataclass(eq=False, slots=True)
class Slot:
    """One job, and what this beat knows of its latest due time."""

    entry: Entry
    since: float | None = None
    """From the ledger, once it has answered."""
    due: float = 0
    next_due: float = -math.inf
    settled: bool = False
    """Until it is, the slot is looked at every `POLL` seconds."""

    def is_too_late(self, now: float) -> bool:
        return self.entry.catch_up is not None and now - self.due > self.entry.catch_up


class Agenda:
    def __init__(self, entries: Iterable[Entry], started_at: float) -> None:
        self.slots = [Slot(entry) for entry in entries]
        self.paused: frozenset[str] = frozenset()
        self._started_at = started_at
        self._heap = [(-math.inf, i) for i in range(len(self.slots))]
        self._taken: list[int] = []

    @property
    def next_look(self) -> float:
        return self._heap[0][0] if self._heap else math.inf

    def take(self, now: float, most: int) -> list[Slot]:
        """Look at up to `most` slots, and return those whose due time may need a run."""
        window_of = cache(lambda schedule: (schedule.due(now), schedule.after(now)))
        wanted = []
        while self.next_look <= now and len(self._taken) < most:
            self._taken.append(i := heapq.heappop(self._heap)[1])
            slot = self.slots[i]
            if now >= slot.next_due:
                slot.due, slot.next_due = window_of(slot.entry.schedule)
                slot.settled = False
            if not slot.settled and self._is_wanted(slot):
                wanted.append(slot)
        return wanted

    def put_back(self, now: float) -> None:
        while self._taken:
            slot = self.slots[i := self._taken.pop()]
            at = slot.next_due if slot.settled else min(slot.next_due, now + POLL)
            heapq.heappush(self._heap, (at, i))

    def _is_wanted(self, slot: Slot) -> bool:
        if slot.entry.job in self.paused:
            return False
        if not slot.entry.starts_at_once and slot.due <= (slot.since or self._started_at):
            # Only the ledger can tell a new job from one that has a due time to catch up on.
            slot.settled = slot.since is not None
            return False
        return True
