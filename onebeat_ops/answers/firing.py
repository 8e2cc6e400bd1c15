"""What is firing: the alerts whose windows are open.

Some kinds are never resolved, so an alert that is merely unresolved would stay for ever.
"""

from dataclasses import dataclass

import sqlalchemy as sa

from alerts.store.tables import alerts, windows
from onebeat.runtime import Runtime
from onebeat.severities import NAMES
from onebeat_ops.answers import accepted
from onebeat_ops.answers.accepted import Accepted
from onebeat_ops.answers.counts import Count

MOST_COUNTED = 10_000
_NEWEST = 2_000


@dataclass(frozen=True)
class Firing:
    alerts: list[Accepted]
    """The most severe first, and of those the newest."""
    count: Count
    by_severity: dict[str, int]
    """Of those that were counted."""


def firing(runtime: Runtime, limit: int = 50) -> Firing:
    """Past `MOST_COUNTED`, the list is chosen from the newest and those that end soonest."""
    moment = runtime.redis.fresh_now()
    by_level, ids = runtime.ledger.read(lambda db: _open_windows(db, moment, limit))
    by_severity = {NAMES[level]: by_level.get(level, 0) for level in sorted(NAMES, reverse=True)}
    count = Count.up_to(MOST_COUNTED, sum(by_level.values()))
    return Firing(accepted.read(runtime, ids), count, by_severity)


def _open_windows(db: sa.Connection, now: float, limit: int) -> tuple[dict[int, int], list[str]]:
    columns = windows.c["level", "opened_at", "alert_id"]
    is_open = sa.select(*columns).where(windows.c.ends_at > now)
    soonest = is_open.order_by(windows.c.ends_at).limit(MOST_COUNTED + 1).subquery()
    counts = sa.select(soonest.c.level, sa.func.count()).group_by(soonest.c.level)
    by_level = {row[0]: row[1] for row in db.execute(counts)}
    sources = [soonest]
    if sum(by_level.values()) > MOST_COUNTED:
        newest = sa.select(alerts.c.key).order_by(alerts.c.accepted_at.desc()).limit(_NEWEST)
        sources.append(is_open.where(windows.c.key.in_(newest)).subquery())
    worst: set[tuple[int, float, str]] = set()
    for source in sources:
        query = sa.select(source).order_by(*(column.desc() for column in source.c)).limit(limit)
        worst.update((level, at, alert_id) for level, at, alert_id in db.execute(query))
    return by_level, [alert_id for *_, alert_id in sorted(worst, reverse=True)[:limit]]
