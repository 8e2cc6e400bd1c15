"""How often each alert was repeated. Redis counts, and the sweep moves the counts to the ledger."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from onebeat.redis_client import Redis, Script
from onebeat.runtime import Runtime

if TYPE_CHECKING:
    import sqlalchemy as sa

_BATCH = 1000
_POP = Script(__file__, "pop_tally")


def tally(redis: Redis) -> str:
    return redis.key("repeats")


def unmoved(redis: Redis, alert_ids: Sequence[str]) -> dict[str, int]:
    """The repeats of these alerts that the ledger does not have yet."""
    counts = redis.call("HMGET", tally(redis), *alert_ids) if alert_ids else []
    return {alert_id: int(n) for alert_id, n in zip(alert_ids, counts, strict=True) if n}


def move(runtime: Runtime) -> bool:
    """Move one batch of counts to the ledger. Returns whether there may be more."""
    if not runtime.ledger.up:
        return False
    flat = runtime.redis.run(_POP, [tally(runtime.redis)], [_BATCH])
    if counts := dict(zip(flat[::2], map(int, flat[1::2]), strict=True)):
        runtime.ledger.write(lambda db: add(db, counts))
    return len(counts) == _BATCH


def add(db: "sa.Connection", counts: Mapping[str, int]) -> None:
    import sqlalchemy as sa

    from alerts.tables import alerts

    more = alerts.update().where(alerts.c.id == sa.bindparam("alert"))
    db.execute(
        more.values(repeats=alerts.c.repeats + sa.bindparam("more")),
        [{"alert": alert_id, "more": n} for alert_id, n in sorted(counts.items())],
    )
