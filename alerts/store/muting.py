"""Muting at send time: what holds messages back now, and what becomes of those that it holds."""

from collections import defaultdict
from collections.abc import Sequence

import sqlalchemy as sa

from alerts.incidents import CHECK
from alerts.message import Message
from alerts.policy import RETRY_FOR, PendingDelivery
from alerts.silences import Silence
from alerts.store import admission, deliveries, groups, incidents, resolution, silences, tables
from alerts.store.tables import HELD, PENDING_BY_KEY, alerts
from onebeat.ledger.prepared import among, listed
from onebeat.settings.model import Inhibit

_rows = tables.deliveries
_GRACE = 2.0  # A cause and its effects often end together, and not in that order.


def load(
    db: sa.Connection, rules: Sequence[Inhibit], now: float
) -> tuple[list[Silence], dict[str, Message]]:
    """The silences in force, and the open incidents that may be a cause under `rules`."""
    kinds = {kind for rule in rules for kind in rule.when.kind or ["*"]}
    named = None if any(set(kind) & set("*?[") for kind in kinds) else kinds
    return silences.active(db, now), incidents.causes(db, named, now)


def is_mutable(message: Message) -> bool:
    """A group's members are muted one by one, before its message is written."""
    is_news = message.resolved or message.event == "acknowledged"
    return not (is_news or message.key.startswith(groups.KEY_PREFIX))


def mute(
    db: sa.Connection, muted: Sequence[tuple[PendingDelivery, str, str, bool]], now: float
) -> None:
    """Hold back each (delivery, id of what mutes it, why, whether that is a silence).

    A silence cancels an alert, but postpones a reminder, a step, or an alert from Prometheus. An
    incident postpones all.
    """
    keys = [each.message.key for each, *_ in muted]
    admission.lock_windows(db, keys)
    latest, noted = incidents.latest(db, keys), []
    batches = defaultdict(list)
    for each, holder, why, by_silence in muted:
        incident = latest.get(each.message.key)
        is_posted = incident is not None and incident.source not in (None, CHECK)
        is_final = by_silence and each.message.event == "firing" and not is_posted
        batches[holder, why, is_final].append(each)
    for (holder, why, is_final), batch in batches.items():
        ids = [each.id for each in batch]
        if not is_final:
            _hold(db, ids, holder, why, now)
        cancelled = set(deliveries.cancel(db, ids, why, now))
        for message in (each.message for each in batch if is_final and each.id in cancelled):
            incident = latest.get(message.key)
            is_owed = bool(incident and incident.ending is None and not incident.source)
            noted.append(silences.Held(message, holder, 0, is_owed))
    held = sa.select(_rows.c.alert_id).where(among(_rows.c.id, "ids"), _rows.c.state == "held")
    # An incident has the id of its first alert.
    groups.count_from(db, db.scalars(held, {"ids": listed([m[0].id for m in muted])}).all(), None)
    silences.note_held(db, noted, now)
    resolution.free_unheard(db, keys, now)


def lapsed_holders(db: sa.Connection, now: float) -> Sequence[str]:
    """The incidents and silences that have ended, and still hold deliveries."""
    holders = sa.select(_rows.c.held_by).where(HELD).distinct().subquery()
    stands = [
        sa.exists().where(table.c.id == holders.c.held_by, table.c.ends_at > since)
        for table, since in ((tables.incidents, now - _GRACE), (tables.silences, now))
    ]
    return db.scalars(sa.select(holders.c.held_by).where(~stands[0], ~stands[1])).all()


def release(db: sa.Connection, holder: str, limit: int, now: float) -> int:
    """Queue again what still fires, once for each key and channel. Cancel the rest."""
    held = sa.select(*_rows.c["id", "key", "channel"]).where(HELD, _rows.c.held_by == holder)
    rows = db.execute(held.order_by(_rows.c.key, _rows.c.id).limit(limit)).all()
    keys = [row.key for row in rows]
    admission.lock_windows(db, keys)
    firing = {key: one.id for key, one in incidents.latest(db, keys).items() if one.is_open(now)}
    groups.count_from(db, firing.values(), now)
    going = {(row.key, row.channel): row.id for row in rows if row.key in firing}
    change = _rows.update().where(HELD, among(_rows.c.id, "ids")).values(held_by=None)
    queue = change.values(state="pending", due_at=0, finished_at=None, error=None)
    db.execute(queue.values(expires_at=now + RETRY_FOR), {"ids": listed(list(going.values()))})
    db.execute(change.values(state="cancelled"), {"ids": listed([row.id for row in rows])})
    resolution.free_unheard(db, keys, now)
    return len(rows)


def _hold(db: sa.Connection, ids: Sequence[int], holder: str, why: str, now: float) -> None:
    """A held row counts as finished, so it blocks no later one. A resolved alert is not held."""
    is_free = _rows.c.token.is_(None) | (_rows.c.due_at <= now)
    unresolved = sa.exists().where(alerts.c.id == _rows.c.alert_id, alerts.c.resolved_at.is_(None))
    hold = _rows.update().where(among(_rows.c.id, "ids"), PENDING_BY_KEY, is_free, unresolved)
    held = {"state": "held", "held_by": holder, "error": why, "failing_since": None}
    db.execute(hold.values(finished_at=now, **held), {"ids": listed(ids)})
