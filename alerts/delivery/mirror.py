"""A copy in Redis of what fallback stores accept, since a host may vanish with its disk."""

import json

from alerts.store import admission, forwarding
from alerts.store.forwarding import Bundle
from onebeat.redis_client import Command, Redis
from onebeat.runtime import Runtime

_BUNDLES_AT_ONCE = 200
_LARGEST_MERGE = 1000
_DEADLINE = 30.0


def copy(redis: Redis, bundle: Bundle) -> Command:
    return "RPUSH", redis.key("fallback"), json.dumps(bundle)


def forward(runtime: Runtime) -> int:
    """Merge the oldest copies into the ledger, and return how many."""
    redis, key = runtime.redis, runtime.redis.key("fallback")
    whole, taken = Bundle([], [], {}), []
    for item in redis.call("LRANGE", key, 0, _BUNDLES_AT_ONCE - 1):
        if len(whole.alerts) + len(whole.resolves) < _LARGEST_MERGE:
            alerts, deliveries, resolves = json.loads(item)
            whole.alerts.extend(alerts)
            whole.deliveries.extend(deliveries)
            whole.resolves.update(resolves)
            taken.append(item)
    if taken:
        merge(runtime, whole)
        redis.call_all([("LREM", key, 1, item) for item in taken])
    return len(taken)


def merge(runtime: Runtime, bundle: Bundle) -> None:
    now = runtime.redis.now()
    admission.write(
        runtime.ledger,
        lambda db: forwarding.merge(db, bundle, runtime.settings, now, runtime.replica),
        _DEADLINE,
    )
