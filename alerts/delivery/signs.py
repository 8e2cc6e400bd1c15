"""The signs of life of dispatchers that stand by, in Redis."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache

from onebeat.presence import LAPSE
from onebeat.runtime import Runtime


def dispatchers(runtime: Runtime) -> str:
    """The key of the dispatchers that have this process's ledger and channels."""
    return _key(runtime.redis.prefix, runtime.ledger.known_as, *runtime.settings.channels)


def renew(runtime: Runtime, address: str) -> None:
    """Show that a dispatcher listens at `address`, unless it cannot reach the ledger."""
    redis, key = runtime.redis, dispatchers(runtime)
    now = redis.sync_clock()
    lapses_at = now + LAPSE if runtime.ledger.up and runtime.ledger.known_as else 0
    redis.call_all(
        [
            ("ZADD", key, lapses_at, address),
            ("ZREMRANGEBYSCORE", key, 0, now),
            ("EXPIRE", key, LAPSE),
            *(
                ("SET", _channel(runtime, name), 1, "EX", LAPSE)
                for name in runtime.settings.channels
            ),
        ]
    )


def unserved(runtime: Runtime, channels: Sequence[str]) -> list[str]:
    """Those of `channels` that no living dispatcher has in its settings."""
    others = [name for name in channels if name not in runtime.settings.channels]
    return [name for name in others if not runtime.redis.call("EXISTS", _channel(runtime, name))]


def _channel(runtime: Runtime, name: str) -> str:
    return runtime.redis.key(f"channel:{name}")


@lru_cache(maxsize=8)
def _key(prefix: str, ledger: str | None, *channels: str) -> str:
    digest = hashlib.sha256(repr([ledger, *sorted(channels)]).encode()).hexdigest()[:12]
    return f"{prefix}dispatchers:{digest}"
