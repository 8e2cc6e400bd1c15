"""What a fallback store holds, read out to be forwarded, and deleted once it has been."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from alerts.store.tables import alerts, attempts, deliveries, incidents, resolves, windows
from onebeat.ledger.prepared import Prepared, among, listed


class Bundle(NamedTuple):
    """Rows of a fallback store, as values that JSON can hold."""

    alerts: list[dict[str, Any]]
    deliveries: list[dict[str, Any]]
    resolves: dict[str, float]
    """When each key was last resolved."""
    repeats: dict[str, float]
    """When each key was last repeated."""


def is_empty(db: sa.Connection) -> bool:
    return not _HAS_ROWS.rows(db, {})[0][0]


def oldest(db: sa.Connection, limit: int, now: float) -> Bundle:
    """The oldest alerts, with those that are being sent last, since they stay for another turn.

    The time of a resolve comes with the last of its key's alerts.
    """
    ids = [row.id for row in _OLDEST.rows(db, {"most": limit, "now": now})]
    times = dict(_RESOLVES.rows(db, {"ids": listed(ids), "most": limit}))
    bundle = of_alerts(db, ids)
    recalled = dict(_RECALLED.rows(db, {"most": limit}))
    return bundle._replace(resolves=times, repeats=bundle.repeats | recalled)


def of_alerts(db: sa.Connection, ids: Sequence[str]) -> Bundle:
    def rows(query: Prepared) -> list[dict[str, Any]]:
        found = [row._asdict() for row in query.rows(db, named)]
        return [row | {n: bool(row[n]) for n in _FLAGS if row.get(n) is not None} for row in found]

    named = {"ids": listed(ids)}
    return Bundle(rows(_ALERTS), rows(_DELIVERIES), {}, dict(_REPEATS.rows(db, named)))


def of_resolve(db: sa.Connection, keys: Sequence[str], at: float) -> Bundle:
    """What one resolve has added and changed."""
    changed = (alerts.c.resolved_at == at) | (alerts.c.accepted_at == at)
    query = sa.select(alerts.c.id).where(among(alerts.c.key, "keys"), changed)
    ids = db.scalars(query, {"keys": listed(keys)}).all()
    return of_alerts(db, ids)._replace(resolves=dict.fromkeys(keys, at))


def forget(db: sa.Connection, bundle: Bundle, now: float) -> int:
    """Delete what was forwarded. What has changed since, or is being sent, is forwarded again."""
    ids = [row["id"] for row in bundle.alerts]
    before, current = {row["id"]: row for row in bundle.deliveries}, of_alerts(db, ids)
    unsettled = {
        row["alert_id"]
        for row in current.deliveries
        if row != before.get(row["id"]) or (row["token"] and row["due_at"] > now)
    }
    repeated = {key for key, at in current.repeats.items() if at != bundle.repeats.get(key)}
    unnoted = {row["id"] for row in bundle.alerts if row["key"] in repeated}
    ended = {"ids": listed([id_ for id_ in ids if id_ not in unnoted])}
    db.execute(windows.delete().where(among(windows.c.alert_id, "ids")), ended)
    _FORGET_RECALLED.run(db, *({"own": key, "when": at} for key, at in bundle.repeats.items()))
    db.execute(windows.delete().where(_IS_RECALLED, windows.c.repeated_at.is_(None)))
    kept = sa.select(windows.c.incident_id).where(windows.c.incident_id.is_not(None))
    db.execute(incidents.delete().where(incidents.c.id.not_in(kept)))
    settled = list(set(ids) - unsettled - unnoted)
    for column in attempts.c.alert_id, deliveries.c.alert_id, alerts.c.id:
        db.execute(column.table.delete().where(among(column, "ids")), {"ids": listed(settled)})
    _FORGET_RESOLVES.run(db, *({"own": key, "when": at} for key, at in bundle.resolves.items()))
    return len(settled) + len(bundle.resolves)


_FLAGS = {c.name for table in (alerts, deliveries) for c in table.c if c.type.python_type is bool}
_most, _is_named = sa.bindparam("most", type_=sa.Integer), among(alerts.c.id, "ids")
_is_being_sent = sa.exists().where(
    deliveries.c.alert_id == alerts.c.id,
    deliveries.c.token.is_not(None),
    deliveries.c.due_at > sa.bindparam("now"),
)
_oldest = sa.select(alerts.c.id).order_by(alerts.c.accepted_at).limit(_most)
_OLDEST = Prepared(
    sa.union_all(
        *(_oldest.where(which).subquery().select() for which in (~_is_being_sent, _is_being_sent))
    ).limit(_most)
)
_HAS_ROWS = Prepared(
    sa.select(sa.or_(*(each.select().exists() for each in (alerts, resolves, windows))))
)
_ALERTS = Prepared(alerts.select().where(_is_named))
_DELIVERIES = Prepared(
    deliveries.select().where(among(deliveries.c.alert_id, "ids")).order_by(deliveries.c.id)
)
_REPEATS = Prepared(
    sa.select(*windows.c["key", "repeated_at"]).where(
        _is_named, windows.c.key == alerts.c.key, windows.c.repeated_at.is_not(None)
    )
)
# A window that a process remembered from the ledger has no alert here.
_IS_RECALLED = ~sa.exists().where(alerts.c.id == windows.c.alert_id)
_RECALLED = Prepared(
    sa.select(*windows.c["key", "repeated_at"])
    .where(_IS_RECALLED, windows.c.repeated_at.is_not(None))
    .limit(_most)
)
_FORGET_RECALLED = Prepared(
    windows.delete().where(
        _IS_RECALLED,
        windows.c.key == sa.bindparam("own"),
        windows.c.repeated_at == sa.bindparam("when"),
    )
)
_has_more = sa.exists().where(alerts.c.key == resolves.c.key, sa.not_(_is_named))
_RESOLVES = Prepared(resolves.select().where(~_has_more).limit(_most))
_FORGET_RESOLVES = Prepared(
    resolves.delete().where(
        resolves.c.key == sa.bindparam("own"), resolves.c.at == sa.bindparam("when")
    )
)
