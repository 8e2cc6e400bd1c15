"""Which entries beat should look at, and when. Pure bookkeeping: time is passed in."""

import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from onebeat.jobs import rules
from onebeat.jobs.entries import Entry

POLL = 0.5
_PATIENCE = 5.0, 60.0
_GRACE = 30.0, 300.0
SHORTEST_GRACE = _GRACE[0]


@dataclass(eq=False, slots=True)
class Slot:
    """One job, and what this beat knows of its current window."""

    entry: Entry
    since: float | None = None
    """From the ledger, once it has answered."""
    due: float = 0
    next_due: float = -math.inf
    settled: bool = False
    waiting_since: float | None = None
    """Since when this beat has seen the job neither running nor done."""
    # These two stand in for Redis's notes on the window, while Redis is away.
    queued_until: float = 0
    backing_off_until: float = 0

    def settle(self) -> None:
        self.settled, self.waiting_since = True, None

    def patience(self, now: float) -> float:
        """How long a message counts as fresh. It grows, so that a stalled queue is not flooded."""
        return _within(_PATIENCE, now - (self.waiting_since or now))

    def is_overdue(self, now: float) -> bool:
        grace = _within(_GRACE, 2 * (self.next_due - self.due))
        return now - (self.waiting_since or now) > grace


class Agenda:
    def __init__(self, entries: Iterable[Entry], started_at: float) -> None:
        # Wake-ups go first, since they do not wait for the ledger.
        ordered = sorted(entries, key=lambda entry: (entry.mode == rules.PLAIN, entry.job))
        self.slots = [Slot(entry) for entry in ordered]
        self.started_at = started_at
        self.paused: frozenset[str] = frozenset()
        self._heap = [(-math.inf, i) for i in range(len(self.slots))]
        self._taken: list[int] = []

    def take(self, now: float, most: int) -> list[Slot]:
        """Look at up to `most` slots, and return those whose window may need enqueuing."""
        window_of = cache(lambda schedule: (schedule.due(now), schedule.after(now)))
        wanted = []
        while self._heap and self._heap[0][0] <= now and len(self._taken) < most:
            self._taken.append(i := heapq.heappop(self._heap)[1])
            slot = self.slots[i]
            if now >= slot.next_due:
                slot.due, slot.next_due = window_of(slot.entry.schedule)
                slot.settled, slot.queued_until, slot.backing_off_until = False, 0, 0
            if not slot.settled and self._is_wanted(slot, now):
                slot.waiting_since = slot.waiting_since or now
                wanted.append(slot)
        return wanted

    def put_back(self, now: float) -> float:
        """Return the slots that were taken. Returns how long beat may sleep."""
        while self._taken:
            slot = self.slots[i := self._taken.pop()]
            at = slot.next_due if slot.settled else min(slot.next_due, now + POLL)
            heapq.heappush(self._heap, (at, i))
        return max(self._heap[0][0] - now, 0) if self._heap else math.inf

    def _is_wanted(self, slot: Slot, now: float) -> bool:
        entry = slot.entry
        if entry.job in self.paused:
            slot.waiting_since = None
            return False
        if entry.catch_up is not None and now - slot.due > entry.catch_up:
            slot.settled = True
            return False
        if entry.mode == rules.UNSAFE and slot.since is None:  # It may continue another job.
            return False
        if not entry.starts_at_once and slot.due <= (slot.since or self.started_at):
            # Only the ledger can tell a new job from one that has a window to catch up on.
            slot.settled = slot.since is not None
            return False
        return True


def _within(bounds: tuple[float, float], value: float) -> float:
    return min(max(value, bounds[0]), bounds[1])
