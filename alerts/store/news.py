"""Later news of a key, a resolve or an acknowledgement, for the channels that got its alerts."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import sqlalchemy as sa

from alerts import text
from alerts.store import messages
from alerts.store.messages import Outgoing
from alerts.store.tables import HELD, alerts, deliveries
from onebeat.ledger.prepared import Prepared, among, listed

_UNRESOLVED = among(alerts.c.key, "keys"), alerts.c.resolved_at.is_(None), ~alerts.c.is_resolve
_IS_FOLLOW_UP = alerts.c.event.in_(["reminder", "escalation"])
_OPENS_A_PAGE = (alerts.c.severity == "P0") & alerts.c.event.in_(["firing", "escalation"])


def may_arrive(delivery: sa.FromClause) -> sa.ColumnElement[bool]:
    """A delivery that was held or cancelled after an attempt may have arrived all the same."""
    was_tried = (delivery.c.failures > 0) | delivery.c.token.is_not(None)
    is_sent = delivery.c.state.in_(["pending", "delivered", "digested"])
    return is_sent | ((delivery.c.state != "failed") & was_tried)


def tell_resolved(
    db: sa.Connection, keys: Sequence[str], at: float, replica: str, note: str = ""
) -> dict[str, str]:
    """Queue a resolve for each key that has unresolved alerts. Returns the resolves' ids."""
    _cancel(db, keys, _FOLLOW_UPS_OR_HELD, "it was resolved first", at)
    outgoing = [
        each._replace(message=replace(each.message, resolved=True, note=note))
        for each in _copies(db, keys, at, replica)
    ]
    _MARK_RESOLVED.run(db, {"keys": listed(keys), "resolved_at": at})
    messages.enqueue(db, outgoing)
    return {each.message.key: each.message.id for each in outgoing}


def tell_acknowledged(
    db: sa.Connection,
    keys: Sequence[str],
    by: str,
    takers: Collection[str],
    at: float,
    replica: str,
) -> dict[str, str]:
    """Queue an acknowledgement for each key, in those of its channels that are `takers` of one."""
    _cancel(db, keys, _FOLLOW_UPS, f"acknowledged by {by}", at)
    outgoing = [
        each._replace(
            message=replace(each.message, event="acknowledged", by=by, note=""),
            channels=[name for name in each.channels if name in takers],
            reason="acknowledged",
            previous_id=None,
        )
        for each in _copies(db, keys, at, replica)
    ]
    messages.enqueue(db, outgoing)
    return {each.message.key: each.message.id for each in outgoing}


def p0_ids(db: sa.Connection, keys: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """For each key, the unresolved P0 messages that are incidents of their own in a pager."""
    query = sa.select(alerts.c.key, alerts.c.id).where(*_UNRESOLVED, _OPENS_A_PAGE)
    rows = db.execute(query.order_by(alerts.c.key, alerts.c.accepted_at), {"keys": listed(keys)})
    by_key = itertools.groupby(rows, lambda row: row.key)
    return {key: tuple(row.id for row in its) for key, its in by_key}


def _cancel(db: sa.Connection, keys: Sequence[str], which: Prepared, why: str, now: float) -> None:
    """Even one that is leased: its dispatcher looks again just before it sends a follow-up."""
    if ids := [row.id for row in which.rows(db, {"keys": listed(keys)})]:
        _CANCEL.run(db, {"ids": listed(ids), "error": why, "finished_at": now})


def _copies(db: sa.Connection, keys: Sequence[str], at: float, replica: str) -> Iterator[Outgoing]:
    """A copy of each key's latest alert, for every channel that has any of its unresolved ones."""
    for _, group in itertools.groupby(_TOLD.rows(db, {"keys": listed(keys)}), lambda r: r.key):
        rows = list(group)
        last = next((row for row in reversed(rows) if row.event in ("firing", "update")), rows[-1])
        message = replace(
            messages.read(last),
            id=text.new_id(at),
            accepted_at=at,
            event="firing",
            severities=tuple(sorted({row.severity for row in rows})),
            closes=tuple(dict.fromkeys(row.id for row in rows if row.opens_a_page)),
        )
        channels = list(dict.fromkeys(row.channel for row in rows if row.channel))
        yield Outgoing(
            message, channels, "resolve", replica, previous_id=last.id, incident_id=last.incident_id
        )


_TOLD = Prepared(
    sa.select(*messages.COLUMNS, alerts.c.incident_id, deliveries.c.channel)
    .add_columns(_OPENS_A_PAGE.label("opens_a_page"))
    .outerjoin(deliveries, (deliveries.c.alert_id == alerts.c.id) & may_arrive(deliveries))
    .where(*_UNRESOLVED, alerts.c.event != "acknowledged")
    .order_by(alerts.c.key, alerts.c.accepted_at, deliveries.c.id)
)
_MARK_RESOLVED = Prepared(alerts.update().where(*_UNRESOLVED))
_waits = deliveries.c.state.in_(["pending", "held"])
_waiting = sa.select(deliveries.c.id).where(
    deliveries.c.alert_id == alerts.c.id, *_UNRESOLVED, _waits
)
_FOLLOW_UPS = Prepared(_waiting.where(_IS_FOLLOW_UP))
_FOLLOW_UPS_OR_HELD = Prepared(_waiting.where(_IS_FOLLOW_UP | HELD))
_CANCEL = Prepared(
    deliveries.update()
    .where(among(deliveries.c.id, "ids"), _waits)
    .values(state="cancelled", failing_since=sa.null(), held_by=sa.null())
)
