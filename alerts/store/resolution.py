"""Windows that end early: by a resolve, or because their alert can reach nobody."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import sqlalchemy as sa

from alerts import text
from alerts.alert import key_range
from alerts.message import Message
from alerts.policy import FREED
from alerts.store import admission, messages
from alerts.store.messages import Outgoing
from alerts.store.tables import alerts, deliveries, resolves, windows
from onebeat.ledger.prepared import among, listed
from onebeat.ledger.schema import Row, upsert

_OF_KEYS = among(windows.c.key, "keys")
_UNRESOLVED = among(alerts.c.key, "keys"), alerts.c.resolved_at.is_(None), ~alerts.c.is_resolve


def may_arrive(delivery: sa.FromClause) -> sa.ColumnElement[bool]:
    """A delivery that was cancelled after an attempt may have arrived all the same."""
    was_tried = (delivery.c.failures > 0) | delivery.c.token.is_not(None)
    is_sent = delivery.c.state.in_(["pending", "delivered", "digested"])
    return is_sent | ((delivery.c.state == "cancelled") & was_tried)


def firing_keys(db: sa.Connection, kind: str, subjectless: bool = False) -> list[str]:
    """The keys of a kind that were raised and not resolved since."""
    first, last = key_range(kind, subjectless)
    mine = windows.c.key >= first, windows.c.key < last, windows.c.firing
    return list(db.scalars(sa.select(windows.c.key).where(*mine)))


def resolve(db: sa.Connection, keys: Sequence[str], at: float, replica: str) -> dict[str, str]:
    """Close the windows of `keys`, and tell the channels that got them. Returns resolves' ids."""
    if not admission.lock_windows(db, keys):
        return {}
    named, is_open = {"keys": listed(keys)}, windows.c.ends_at > at
    closing = windows.update().where(_OF_KEYS, windows.c.firing | windows.c.closed_at.is_not(None))
    closing = closing.values(
        firing=False,
        closed_at=at,
        ends_at=sa.case((is_open, at), else_=windows.c.ends_at),
        claimed_until=sa.case((is_open, windows.c.ends_at), else_=windows.c.claimed_until),
    )
    db.execute(closing, named)
    return tell_resolved(db, keys, at, replica)


def tell_resolved(
    db: sa.Connection, keys: Sequence[str], at: float, replica: str
) -> dict[str, str]:
    """Queue a resolve for each key that has unresolved alerts. Returns the resolves' ids."""
    named = {"keys": listed(keys)}
    told = (
        sa.select(*messages.COLUMNS, deliveries.c.channel)
        .join(deliveries, deliveries.c.alert_id == alerts.c.id)
        .where(*_UNRESOLVED, may_arrive(deliveries))
        .order_by(alerts.c.key, alerts.c.accepted_at, deliveries.c.id)
    )
    by_key = itertools.groupby(db.execute(told, named).all(), lambda row: row.key)
    outgoing = [_resolve_of(list(firings), at, replica) for _, firings in by_key]
    db.execute(alerts.update().where(*_UNRESOLVED).values(resolved_at=at), named)
    messages.enqueue(db, outgoing)
    return {each.message.key: each.message.id for each in outgoing}


def note_resolves(db: sa.Connection, times: Mapping[str, float]) -> None:
    """Remember when each key was resolved, even one of which this store has no alert yet."""
    if times:
        insert = upsert(db.dialect.name, resolves)
        later = insert.on_conflict_do_update(
            index_elements=["key"],
            set_={"at": insert.excluded.at},
            where=resolves.c.at < insert.excluded.at,
        )
        db.execute(later, [{"key": key, "at": at} for key, at in sorted(times.items())])


def free_unheard(db: sa.Connection, keys: Sequence[str], now: float) -> None:
    """Free each window whose alert was failed or cancelled on every channel."""
    # Two dispatchers that each end one of the last two deliveries must see each other's work.
    admission.lock_windows(db, keys)
    its = deliveries.c.alert_id == windows.c.alert_id
    hopeful = sa.exists().where(its, deliveries.c.state.not_in(["failed", "cancelled"]))
    unheard = _OF_KEYS, windows.c.firing, sa.exists().where(its), ~hopeful
    free = windows.update().where(*unheard).values(level=FREED)
    db.execute(free, {"keys": listed(keys)})
    end = free.where(windows.c.ends_at > now).values(
        ends_at=now, closed_at=now, claimed_until=windows.c.ends_at
    )
    db.execute(end, {"keys": listed(keys)})


def stale_claims(
    db: sa.Connection, limit: int, keys: Sequence[str] | None = None
) -> list[tuple[Message, float, float]]:
    """Each window that ended early and may still be held in Redis: its alert, length and end."""
    query = (
        sa.select(*messages.COLUMNS, alerts.c.ends_at, windows.c.closed_at)
        .join_from(windows, alerts, alerts.c.id == windows.c.alert_id)
        .where(windows.c.closed_at.is_not(None), *([] if keys is None else [_OF_KEYS]))
    )
    rows = db.execute(query.limit(limit), {"keys": listed(keys or [])})
    return [(messages.read(row), row.ends_at - row.accepted_at, row.closed_at) for row in rows]


def note_freed(db: sa.Connection, closed_at: Mapping[str, float]) -> None:
    same = windows.c.key == sa.bindparam("own"), windows.c.closed_at == sa.bindparam("closed")
    rows = [{"own": key, "closed": at} for key, at in sorted(closed_at.items())]
    db.execute(windows.update().where(*same).values(closed_at=None), rows)


def suspect_claims(db: sa.Connection, now: float) -> None:
    """Mark every window that ended early as stale again. A Redis snapshot may hold its claim."""
    # Adding nothing keeps the planner from the index by end, which would read every window.
    ended_early = windows.c.claimed_until > now, windows.c.ends_at + 0 <= now
    unmarked = windows.update().where(*ended_early, windows.c.closed_at.is_(None))
    db.execute(unmarked.values(closed_at=windows.c.ends_at))


def _resolve_of(firings: Sequence[Row], at: float, replica: str) -> Outgoing:
    last = messages.read(firings[-1])
    message = replace(
        last,
        id=text.new_id(at),
        accepted_at=at,
        resolved=True,
        started_at=firings[0].accepted_at,
        severities=tuple(sorted({row.severity for row in firings})),
        closes=tuple(dict.fromkeys(row.id for row in firings if row.severity == "P0")),
    )
    channels = dict.fromkeys(row.channel for row in firings)
    return Outgoing(message, channels, "resolve", replica, previous_id=last.id)
