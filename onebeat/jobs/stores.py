"""Where one process keeps its jobs' claims and records."""

import json
from collections import deque
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from typing import TypeVar

from sqlalchemy import Connection

from onebeat import threads
from onebeat.claims import Claims, Hold
from onebeat.errors import Unavailable
from onebeat.jobs import transitions
from onebeat.jobs.model import PLAIN, Start
from onebeat.jobs.rules import LEASE, RENEWAL
from onebeat.redis_client import DEADLINE
from onebeat.runtime import Runtime

T = TypeVar("T")

ABOVE_ALL = 1e18
"""A mark that no claim is held against, so that only a live lease turns it away."""

_MOST_UNWRITTEN = 10_000
_CLOCK_STEP = 3600


def attempt_name(job: str, due: float, retries: int) -> str:
    return f"{job}:{due:.6f}:{retries}"


class Stores:
    def __init__(self, runtime: Runtime) -> None:
        self.redis, self.ledger, self.replica = runtime.redis, runtime.ledger, runtime.replica
        self.windows = Claims(self.redis, "job")
        """By job: leased while a WindowTask runs, and held at the last due time that is done."""
        self.attempts = Claims(self.redis, "run")
        """By `attempt_name`: leased while a plain task runs, and held once it may not start."""
        self._unwritten: deque[Callable[[Connection], object]] = deque()
        threads.repeat("records", self._catch_up, 0.5, runtime.closed)

    def claim_of(self, start: Start) -> tuple[Claims, str]:
        ticket = start.ticket
        if ticket.mode == PLAIN:
            return self.attempts, attempt_name(ticket.job, ticket.due, start.retries)
        return self.windows, ticket.job

    def record(self, work: Callable[[Connection], T]) -> T | None:
        """Write to the ledger now, or when it is back."""
        try:
            return self.ledger.write(work, DEADLINE)
        except Unavailable:
            self.record_later(work)
            return None

    def record_later(self, work: Callable[[Connection], object]) -> None:
        if len(self._unwritten) < _MOST_UNWRITTEN:
            self._unwritten.append(work)

    def hold(self, claims: Claims, done: Sequence[tuple[str, float, float]], token: str) -> None:
        """Mark each (name, due time, needed until) as done. If Redis is away, the ledger knows."""
        holds = [Hold(name, due, self.replica, until + _CLOCK_STEP) for name, due, until in done]
        with suppress(Unavailable):
            claims.confirm(holds, token)

    def release(self, claims: Claims, names: Sequence[str], token: str) -> None:
        with suppress(Unavailable):
            claims.release(names, token)

    def redis_remembers_since(self) -> float:
        """When Redis was last found empty. It knows of no claim or message from before then."""
        key = self.redis.key("remembers-since")
        return float(self.redis.call_all([("SET", key, self.redis.now(), "NX"), ("GET", key)])[1])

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
            work = self._unwritten.popleft()
            try:
                self.ledger.write(work)
            except Unavailable:
                self._unwritten.appendleft(work)
                raise


class LeaseRenewer:
    """One thread that keeps the leases of all of this process's runs, in both stores."""

    def __init__(self, runtime: Runtime) -> None:
        self._stores = runtime.part(Stores)
        self.running: dict[str, Start] = {}
        """By token."""
        threads.repeat("leases", self._renew_all, RENEWAL, runtime.closed)

    def renew_in_redis(self, start: Start) -> None:
        """Extend the lease, or take it again if Redis has lost it."""
        claims, name = self._stores.claim_of(start)
        with suppress(Unavailable):
            claims.take([(name, ABOVE_ALL, 0)], start.token, LEASE)
            if start.token not in self.running:  # It ended meanwhile.
                claims.release([name], start.token)

    def _renew_all(self) -> None:
        if starts := list(self.running.values()):
            for start in starts:
                self.renew_in_redis(start)
            now = self._stores.redis.now
            self._stores.ledger.write(lambda db: transitions.renew(db, starts, now()), DEADLINE)
