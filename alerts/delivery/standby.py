"""How workers and sweeps show callers that they will deliver for them.

The sign names the ledger and the channels, so that a caller never leaves an alert to a process that
cannot see it or send it. It is a key that lapses, for a process that hangs, and a subscription of
the same name, which ends at once with one that is killed.
"""

import hashlib
from functools import lru_cache
from typing import NamedTuple

from onebeat.presence import LAPSE
from onebeat.redis_client import Redis
from onebeat.runtime import Runtime
from onebeat.threads import repeat


class Signs(NamedTuple):
    worker: str
    sweep: str
    awake: str
    """Set while a worker that has been woken is still looking for more."""


def signs(runtime: Runtime) -> Signs:
    """The Redis keys of the processes that have this one's ledger and channels."""
    return _signs(runtime.redis.prefix, runtime.ledger.known_as, *runtime.settings.channels)


@lru_cache(maxsize=8)
def _signs(prefix: str, ledger: str | None, *channels: str) -> Signs:
    digest = hashlib.sha256(repr([ledger, *sorted(channels)]).encode()).hexdigest()[:12]
    return Signs(*(f"{prefix}{name}:{digest}" for name in ("alive:worker", "alive:sweep", "awake")))


class Standby:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._subscriptions: list[Redis] = []

    def offer(self, role: str, address: str = "") -> None:
        """Stand by as a "worker", which is woken at `address`, or as a "sweep"."""
        runtime, subscription = self._runtime, Redis(self._runtime.settings, self._runtime.app)
        self._subscriptions.append(subscription)

        def renew() -> None:
            if not runtime.ledger.known_as:
                runtime.ledger.identity()
            runtime.redis.call("SET", key := getattr(signs(runtime), role), address, "EX", LAPSE)
            subscription.call("SUBSCRIBE", key)

        repeat("standby", renew, 1, until=runtime.closed)

    def close(self) -> None:
        for subscription in self._subscriptions:
            subscription.close()

    def abandon(self) -> None:
        for subscription in self._subscriptions:
            subscription.abandon()
