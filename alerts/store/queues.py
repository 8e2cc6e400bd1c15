"""What waits for each channel, in the order in which it should go, and when it may."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from alerts import policy
from alerts.policy import PendingDelivery
from alerts.store import messages
from alerts.store.tables import (
    PENDING,
    PENDING_BY_KIND,
    alerts,
    deliveries,
    groups,
    rate_limits,
    silences,
)
from onebeat.ledger.prepared import Prepared, among, listed
from onebeat.ledger.schema import Row, upsert
from onebeat.severities import NAMES

_FEW = 100


class Queue(NamedTuple):
    """Each channel has two: one for P0 alerts and what they wait for, and one for the rest."""

    channel: str
    urgent: bool


class NextDue(NamedTuple):
    queues: dict[Queue, float]
    """When each that is not empty may next send."""
    groups_due_at: float
    silenced_until: float


def next_due(db: sa.Connection, queues: tuple[Queue, ...]) -> NextDue:
    ((groups_at, silenced_until, *row),) = _next_due(queues).rows(db, {})
    times = zip(queues, row[::2], row[1::2], strict=True)
    due = {queue: max(at, allowed_at or 0) for queue, at, allowed_at in times if at is not None}
    return NextDue(due, math.inf if groups_at is None else groups_at, silenced_until or 0)


def due(
    db: sa.Connection, queue: Queue, limit: int, last_kinds: Mapping[int, str], now: float
) -> list[PendingDelivery]:
    """Up to `limit` due deliveries, in turn. A P0 queue that is full adds as many of other keys."""
    asked = {"queue": queue.channel, "is_urgent": queue.urgent, "now": now}
    if queue.urgent:
        rows = _OLDEST.rows(db, asked | {"most": limit})
        if len(rows) == limit:
            keys = listed(list({row.key for row in rows}))
            rows += _OF_OTHER_KEYS.rows(db, asked | {"most": limit, "keys": keys})
        return [_pending(db, row, queue) for row in rows]
    rows = _OLDEST.rows(db, asked | {"most": _FEW})
    if len(rows) == _FEW:  # There may be more, so the oldest may not be the first in turn.
        rows = []
        for level in sorted(NAMES, reverse=True):
            for query in _AFTER_KIND, _UP_TO_KIND:
                place = {"at_level": level, "last_kind": last_kinds.get(level, "")}
                if len(rows) < limit:
                    rows += query.rows(db, asked | place | {"most": limit - len(rows)})
    return policy.in_turn([_pending(db, row, queue) for row in rows], last_kinds)[:limit]


def last_kinds(db: sa.Connection, channel: str) -> dict[int, str]:
    stored = db.scalar(sa.select(rate_limits.c.last_kinds).where(rate_limits.c.channel == channel))
    return dict(json.loads(stored or "[]"))


def take_turn(
    db: sa.Connection, queue: Queue, interval: float, kinds: Mapping[int, str], now: float
) -> bool:
    """Use a paced channel for the next `interval` seconds, unless another dispatcher is."""
    changes: dict[str, Any] = {"next_at": _later(rate_limits.c.next_at, now + interval)}
    if queue.urgent:
        changes["urgent_at"] = now + min(interval, 1)
    else:
        changes["last_kinds"] = json.dumps(list(kinds.items()))
    return _limit(db, queue.channel, changes, _allowed_at(queue) <= now)


def pause(db: sa.Connection, channel: str, until: float) -> None:
    """Obey a service's Retry-After, on every replica."""
    changes = {name: _later(rate_limits.c[name], until) for name in ("retry_at", "next_at")}
    _limit(db, channel, changes, sa.true())


def _limit(
    db: sa.Connection, channel: str, changes: Mapping[str, Any], condition: sa.ColumnElement[bool]
) -> bool:
    first = upsert(db.dialect.name, rate_limits).values(channel=channel, retry_at=0, next_at=0)
    db.execute(first.on_conflict_do_nothing())
    change = rate_limits.update().where(rate_limits.c.channel == channel, condition)
    return db.execute(change.values(**changes)).rowcount > 0


def _later(column: sa.ColumnElement[float], other: Any) -> sa.ColumnElement[float]:
    return sa.case((column > other, column), else_=other)


def _allowed_at(queue: Queue) -> sa.ColumnElement[float]:
    if queue.urgent:
        return _later(rate_limits.c.retry_at, rate_limits.c.urgent_at)
    return rate_limits.c.next_at


def _pending(db: sa.Connection, row: Row, queue: Queue) -> PendingDelivery:
    message = messages.read(row, repeats=row.repeats or 0, progress=row.progress or "")
    if message.closes:
        message = replace(message, closes=_sent_alone(db, message.closes, queue.channel))
    facts = row.delivery, row.level, row.turn, row.failures, row.expires_at, row.previous_id
    return PendingDelivery(
        *facts, row.incident_id, message, was_forwarded=row.reason == "ledger_down"
    )


def _sent_alone(db: sa.Connection, ids: Sequence[str], channel: str) -> tuple[str, ...]:
    """Of these P0 alerts, those that may be an incident of their own in `channel`."""
    rows = _SENT_ALONE.rows(db, {"ids": listed(ids), "queue": channel})
    return tuple(row.alert_id for row in rows)


@cache
def _next_due(queues: tuple[Queue, ...]) -> Prepared:
    columns: list[Any] = [
        sa.select(each).scalar_subquery()
        for each in (sa.func.min(groups.c.due_at), sa.func.max(silences.c.ends_at))
    ]
    for queue in queues:
        mine = deliveries.c.channel == queue.channel, deliveries.c.urgent == queue.urgent
        first = sa.select(deliveries.c.due_at).where(PENDING, *mine, _IS_NEXT_OF_KEY)
        allowed_at = sa.select(_allowed_at(queue)).where(rate_limits.c.channel == queue.channel)
        columns.append(first.order_by(deliveries.c.due_at).limit(1).scalar_subquery())
        columns.append(allowed_at.scalar_subquery())
    return Prepared(sa.select(*columns))


_earlier, _previous = deliveries.alias("earlier"), alerts.alias("previous")
# Not NOT EXISTS, which PostgreSQL may turn into a join of every pending row with every other.
_IS_NEXT_OF_KEY = (
    sa.select(_earlier.c.id)
    .where(
        _earlier.c.finished_at.is_(None),
        _earlier.c.key == deliveries.c.key,
        _earlier.c.channel == deliveries.c.channel,
        _earlier.c.id < deliveries.c.id,
        _earlier.c.is_resolve | ~deliveries.c.overtakes,
    )
    .limit(1)
    .scalar_subquery()
    .is_(None)
)


def _due(*conditions: sa.ColumnElement[bool], order: tuple[str, ...]) -> Prepared:
    chosen = (
        sa.select(deliveries)
        .where(
            deliveries.c.channel == sa.bindparam("queue"),
            deliveries.c.due_at <= sa.bindparam("now"),
            *conditions,
            _IS_NEXT_OF_KEY,
        )
        .order_by(*deliveries.c[order])
        .limit(sa.bindparam("most", type_=sa.Integer))
        .subquery()
    )
    return Prepared(
        sa.select(*messages.COLUMNS, alerts.c.reason, _previous.c.repeats, chosen.c.progress)
        .add_columns(chosen.c.id.label("delivery"), chosen.c.level, chosen.c.kind.label("turn"))
        .add_columns(
            chosen.c.failures, chosen.c.expires_at, alerts.c.previous_id, alerts.c.incident_id
        )
        .join_from(chosen, alerts, alerts.c.id == chosen.c.alert_id)
        .outerjoin(_previous, _previous.c.id == alerts.c.previous_id)
        .order_by(chosen.c.id)
    )


_IN_QUEUE = PENDING, deliveries.c.urgent == sa.bindparam("is_urgent")
_AT_LEVEL = PENDING_BY_KIND, deliveries.c.level == sa.bindparam("at_level"), ~deliveries.c.urgent
_OLDEST = _due(*_IN_QUEUE, order=("due_at", "id"))
_OF_OTHER_KEYS = _due(*_IN_QUEUE, sa.not_(among(deliveries.c.key, "keys")), order=("due_at", "id"))
_AFTER_KIND = _due(*_AT_LEVEL, deliveries.c.kind > sa.bindparam("last_kind"), order=("kind", "id"))
_UP_TO_KIND = _due(*_AT_LEVEL, deliveries.c.kind <= sa.bindparam("last_kind"), order=("kind", "id"))
_SENT_ALONE = Prepared(
    sa.select(deliveries.c.alert_id)
    .where(among(deliveries.c.alert_id, "ids"), deliveries.c.channel == sa.bindparam("queue"))
    .where(deliveries.c.state != "digested")
    .order_by(deliveries.c.id)
)
