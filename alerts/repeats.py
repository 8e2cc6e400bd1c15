"""How often each alert was repeated. Redis counts, and maintenance moves that to the ledger."""

from collections.abc import Sequence

from onebeat.redis_client import Redis, Script

_POP = Script(__file__, "pop_tally")


def tally(redis: Redis) -> str:
    return redis.key("repeats")


def unmoved(redis: Redis, alert_ids: Sequence[str]) -> dict[str, int]:
    """The repeats of these alerts that the ledger does not have yet."""
    counts = redis.call("HMGET", tally(redis), *alert_ids) if alert_ids else []
    return {alert_id: int(n) for alert_id, n in zip(alert_ids, counts, strict=True) if n}


def pop(redis: Redis, limit: int) -> dict[str, int]:
    flat = redis.run(_POP, [tally(redis)], [limit])
    return dict(zip(flat[::2], map(int, flat[1::2]), strict=True))
