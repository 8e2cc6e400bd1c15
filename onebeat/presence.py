"""Signs of life: which workers, beats and sweeps are running, and on which ledger.

A role is alive while its key is fresh and someone is subscribed to the channel of the same name.
The subscription ends at once with a killed process; the key ends for one that hangs.
"""

import contextlib
import json
import os
from dataclasses import dataclass

from onebeat.errors import Unavailable
from onebeat.redis_client import Redis
from onebeat.runtime import Runtime
from onebeat.threads import repeat

LAPSE = 5
_FORGOTTEN_AFTER = 600


@dataclass(frozen=True)
class Process:
    replica: str
    role: str  # worker, beat or sweep
    pid: int
    ledger: str | None  # Its ledger's identity, once that has answered.
    seen_at: float
    alive: bool


class Presence:
    """Announces this process's roles every second."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._roles: dict[str, str | None] = {}
        self._subscriptions: dict[str, Redis] = {}
        self._ledger: str | None = None

    def announce(self, role: str, address: str | None = None) -> None:
        """Take up `role`. With an `address`, callers will leave their alerts to it."""
        if role not in self._roles:
            self._roles[role] = address
            self._subscriptions[role] = Redis(self._runtime.settings, "Redis pub/sub")
            repeat("presence", lambda: self._renew(role), 1, until=self._runtime.closed)

    def close(self) -> None:
        redis = self._runtime.redis
        for role, subscription in self._subscriptions.items():
            subscription.close()
            with contextlib.suppress(Unavailable):
                redis.call("HDEL", redis.key("processes"), _name(self._runtime, role))

    def abandon(self) -> None:
        for subscription in self._subscriptions.values():
            subscription.abandon()

    def _renew(self, role: str) -> None:
        redis = self._runtime.redis
        facts = [self._runtime.replica, role, os.getpid(), self._ledger, redis.sync_clock()]
        redis.call("HSET", redis.key("processes"), _name(self._runtime, role), json.dumps(facts))
        if (address := self._roles[role]) is not None:
            redis.call("SET", redis.key(f"alive:{role}"), address, "EX", LAPSE)
            self._subscriptions[role].call("SUBSCRIBE", redis.key(f"alive:{role}"))
        if self._ledger is None:  # Last, so that a ledger that hangs delays no sign of life.
            self._ledger = self._runtime.ledger.identity()


def processes(runtime: Runtime) -> list[Process]:
    """Every process that is alive, or fell silent in the last ten minutes without a goodbye."""
    redis, found = runtime.redis, []
    now, flat = redis.sync_clock(), redis.call("HGETALL", redis.key("processes"))
    for name, facts in sorted(zip(flat[::2], flat[1::2], strict=True)):
        replica, role, pid, ledger, seen_at = json.loads(facts)
        if now - seen_at > _FORGOTTEN_AFTER:
            redis.call("HDEL", redis.key("processes"), name)
        else:
            found.append(Process(replica, role, pid, ledger, seen_at, now - seen_at < LAPSE))
    return found


def _name(runtime: Runtime, role: str) -> str:
    return f"{runtime.replica}/{role}/{os.getpid()}"
