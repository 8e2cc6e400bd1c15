"""Signs of life: which workers, beats and sweeps are running, and on which ledger."""

import contextlib
import json
import os
from dataclasses import dataclass

from onebeat.errors import Unavailable
from onebeat.first_contact import FirstContact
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
        self._roles: set[str] = set()

    def announce(self, role: str) -> None:
        if role not in self._roles:
            self._roles.add(role)
            contact = FirstContact(self._runtime, role)
            repeat("presence", lambda: self._renew(role, contact), 1, until=self._runtime.closed)

    def close(self) -> None:
        redis = self._runtime.redis
        with contextlib.suppress(Unavailable):
            for role in self._roles:
                redis.call("HDEL", redis.key("processes"), _name(self._runtime, role))

    def _renew(self, role: str, contact: FirstContact) -> None:
        with contact.trying("Redis"):
            self._sign(role)
        # After the sign of life, which a ledger that hangs must not delay.
        if not self._runtime.ledger.known_as:
            with contact.trying("the ledger"):
                self._runtime.ledger.identity()
                with contextlib.suppress(Unavailable):
                    self._sign(role)  # Again, now with the ledger's name.

    def _sign(self, role: str) -> None:
        runtime, redis = self._runtime, self._runtime.redis
        facts = [runtime.replica, role, os.getpid(), runtime.ledger.known_as, redis.sync_clock()]
        redis.call("HSET", redis.key("processes"), _name(runtime, role), json.dumps(facts))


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
