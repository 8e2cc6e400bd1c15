"""Where one process keeps its jobs' claims and records."""

import json
from collections import deque
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from onebeat import threads
from onebeat.claims import Claims, Hold
from onebeat.errors import Unavailable
from onebeat.jobs.rules import LEASE
from onebeat.redis_client import DEADLINE
from onebeat.runtime import Runtime

if TYPE_CHECKING:
    from sqlalchemy import Connection

T = TypeVar("T")

ABOVE_ALL = 1e18
"""A mark that no claim is held against, so that only a live lease turns it away."""

_MOST_UNWRITTEN = 10_000
_CLOCK_STEP = 3600


class Stores:
    def __init__(self, runtime: Runtime) -> None:
        self.redis, self.ledger, self.replica = runtime.redis, runtime.ledger, runtime.replica
        self.claims = Claims(self.redis, "job")
        """Leased while a job runs, and held at the due time of its last finished window."""
        self.wakes = Claims(self.redis, "wake")
        """Held while a window is freshly queued or backing off, so that no beat enqueues it."""
        self._unwritten: deque[Callable[[Connection], object]] = deque()
        threads.repeat("records", self._catch_up, 0.5, runtime.closed)

    def record(self, work: "Callable[[Connection], T]") -> T | None:
        """Write to the ledger now, or when it is back."""
        try:
            return self.ledger.write(work, DEADLINE)
        except Unavailable:
            if len(self._unwritten) < _MOST_UNWRITTEN:
                self._unwritten.append(work)
            return None

    def hold(self, windows: Sequence[tuple[str, float, float]], token: str) -> None:
        """Mark each (job, due time, next due time) as done. If Redis is away, the ledger knows."""
        holds = [
            Hold(name, due, self.replica, next_due + _CLOCK_STEP) for name, due, next_due in windows
        ]
        with suppress(Unavailable):
            self.claims.confirm(holds, token)

    def release(self, names: Sequence[str], token: str) -> None:
        with suppress(Unavailable):
            self.claims.release(names, token)

    def renew(self, name: str, token: str) -> None:
        """Extend the lease, or take it again if Redis has lost it."""
        with suppress(Unavailable):
            self.claims.take([(name, ABOVE_ALL, 0)], token, LEASE)

    def wake_again(self, name: str, due: float, delay: float, token: str) -> None:
        """Let beat enqueue this window again after `delay`, and not before."""
        with suppress(Unavailable):
            self.wakes.void([name])
            if delay:
                self.wakes.take([(name, ABOVE_ALL, 0)], token, delay)
                self.wakes.confirm([Hold(name, due, self.replica, self.redis.now() + delay)], token)

    def note_paused(self, names: Set[str]) -> None:
        """Copy the ledger's paused jobs to Redis, so that a pause outlasts the ledger's outage."""
        with suppress(Unavailable):
            self.redis.call("SET", self.redis.key("paused"), json.dumps(sorted(names)))

    def was_paused(self, name: str) -> bool:
        with suppress(Unavailable):
            return name in json.loads(self.redis.call("GET", self.redis.key("paused")) or "[]")
        return False

    def _catch_up(self) -> None:
        while self._unwritten:
            self.ledger.write(self._unwritten[0])
            self._unwritten.popleft()
