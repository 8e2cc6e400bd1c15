"""Proof, in Redis, of deliveries that the ledger was not there to record."""

import contextlib
from collections.abc import Iterable, Sequence

from onebeat.errors import Unavailable
from onebeat.redis_client import Redis

_KEPT_FOR = 24 * 3600


def leave(redis: Redis, delivered: Iterable[tuple[str, str]]) -> None:
    """Note each (alert id, channel), if Redis is there."""
    if receipts := [f"{alert_id}/{channel}" for alert_id, channel in delivered]:
        with contextlib.suppress(Unavailable):
            redis.call("SADD", redis.key("receipts"), *receipts)
            redis.call("EXPIRE", redis.key("receipts"), _KEPT_FOR)


def found(redis: Redis, alert_ids: Sequence[str], channel: str) -> set[str]:
    """Those of the alerts that `channel` has taken already."""
    receipts = [f"{alert_id}/{channel}" for alert_id in alert_ids]
    answers = redis.call("SMISMEMBER", redis.key("receipts"), *receipts) if receipts else []
    return {alert_id for alert_id, there in zip(alert_ids, answers, strict=True) if there}
