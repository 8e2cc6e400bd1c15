"""A copy in Redis of what fallback stores accept, since a host may vanish with its disk."""

import json
import time

from alerts.store import admission, forwarding
from alerts.store.export import Bundle
from onebeat.ledger import DEADLINE
from onebeat.redis_client import Command, Redis
from onebeat.runtime import Runtime

BATCH = 50  # Small, because a merge keeps other writers waiting.
_LOCKED_FOR = 5


def copy(redis: Redis, bundle: Bundle) -> Command:
    return "RPUSH", redis.key("fallback"), json.dumps(bundle)


def is_empty(redis: Redis) -> bool:
    return not redis.call("EXISTS", redis.key("fallback"))


def forward(runtime: Runtime) -> int:
    """Merge the copies into the ledger, unless another process is. Returns how many."""
    redis, key, count = runtime.redis, runtime.redis.key("fallback"), 0
    while runtime.ledger.up and not is_empty(redis):
        if not redis.call("SET", f"{key}:lock", 1, "NX", "EX", _LOCKED_FOR):
            break
        whole, taken = Bundle([], [], {}, {}), []
        try:
            for item in redis.call("LRANGE", key, 0, BATCH - 1):
                if len(whole.alerts) + len(whole.resolves) < BATCH:
                    alerts, deliveries, resolves, repeats = json.loads(item)
                    whole.alerts.extend(alerts)
                    whole.deliveries.extend(deliveries)
                    whole.resolves.update(resolves)
                    whole.repeats.update(repeats)
                    taken.append(item)
            merge(runtime, whole)
            if taken:
                redis.call_all([("LREM", key, 1, item) for item in taken])
        finally:
            redis.tell([("DEL", f"{key}:lock")])
        count += len(taken)
        time.sleep(0.01)  # Lets other writers at the ledger.
    return count


def merge(runtime: Runtime, bundle: Bundle, timeout: float = DEADLINE) -> None:
    facts = bundle, runtime.settings, runtime.redis.now(), runtime.replica
    admission.write(runtime.ledger, lambda db: forwarding.merge(db, *facts), timeout)
