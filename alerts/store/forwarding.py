"""Moves what a fallback store accepted into the ledger.

Merging does no harm when it is repeated, and gives the same last word on each key in any order.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from alerts.alert import key_of, key_range, kind_of
from alerts.policy import FREED, Claim, Draft, groups_for
from alerts.rounds import rounds
from alerts.store import admission, last_word, messages, resolution
from alerts.store.tables import (
    PENDING_BY_KEY,
    alerts,
    attempts,
    deliveries,
    incidents,
    resolves,
    windows,
)
from onebeat.ledger.prepared import among, listed
from onebeat.ledger.schema import upsert
from onebeat.settings import Settings
from onebeat.severities import LEVELS


class Bundle(NamedTuple):
    """Rows of a fallback store, as values that JSON can hold."""

    alerts: list[dict[str, Any]]
    deliveries: list[dict[str, Any]]
    resolves: dict[str, float]


def is_empty(db: sa.Connection) -> bool:
    return not db.scalar(sa.select(alerts.select().exists() | resolves.select().exists()))


def oldest(db: sa.Connection, limit: int) -> Bundle:
    """The oldest alerts. The times of resolves come only with the last of them."""
    ids = db.scalars(sa.select(alerts.c.id).order_by(alerts.c.accepted_at).limit(limit)).all()
    times = {row.key: row.at for row in db.execute(resolves.select())} if len(ids) < limit else {}
    return export(db, ids)._replace(resolves=times)


def export(db: sa.Connection, ids: Sequence[str]) -> Bundle:
    def rows(query: sa.Select[Any]) -> list[dict[str, Any]]:
        return [dict(row) for row in db.execute(query, {"ids": listed(ids)}).mappings()]

    theirs = deliveries.select().where(among(deliveries.c.alert_id, "ids"))
    return Bundle(
        rows(alerts.select().where(among(alerts.c.id, "ids"))),
        rows(theirs.order_by(deliveries.c.id)),
        {},
    )


def export_resolved(db: sa.Connection, keys: Sequence[str], at: float) -> Bundle:
    """What one resolve has added and changed."""
    changed = (alerts.c.resolved_at == at) | (alerts.c.accepted_at == at)
    query = sa.select(alerts.c.id).where(among(alerts.c.key, "keys"), changed)
    ids = db.scalars(query, {"keys": listed(keys)}).all()
    return export(db, ids)._replace(resolves=dict.fromkeys(keys, at))


def forget(db: sa.Connection, bundle: Bundle, now: float) -> int:
    """Delete what was forwarded. What has changed since, or is being sent, is forwarded again."""
    ids = [row["id"] for row in bundle.alerts]
    db.execute(windows.delete().where(among(windows.c.alert_id, "ids")), {"ids": listed(ids)})
    before, current = {row["id"]: row for row in bundle.deliveries}, export(db, ids)
    unsettled = {
        row["alert_id"]
        for row in current.deliveries
        if row != before.get(row["id"]) or (row["token"] and row["due_at"] > now)
    }
    named = {"ids": listed(settled := [id_ for id_ in ids if id_ not in unsettled])}
    db.execute(incidents.delete().where(incidents.c.id.not_in(sa.select(windows.c.incident_id))))
    for column in attempts.c.alert_id, deliveries.c.alert_id, alerts.c.id:
        db.execute(column.table.delete().where(among(column, "ids")), named)
    for key, at in bundle.resolves.items():
        db.execute(resolves.delete().where(resolves.c.key == key, resolves.c.at == at))
    return len(settled)


def merge(db: sa.Connection, bundle: Bundle, settings: Settings, now: float, replica: str) -> None:
    keys = {row["key"] for row in bundle.alerts} | bundle.resolves.keys()
    for key in bundle.resolves:
        if key == key_of(kind := kind_of(key)):  # It ends every alert of the kind with no subject.
            keys.update(resolution.firing_keys(db, kind, subjectless=True))
    in_order = sorted(keys)
    # Every key's row is locked, or a resolve that commits meanwhile and this would miss each other.
    untimed = {name: 0.0 for key in keys for name in _covering(key)}
    resolution.note_resolves(db, untimed | bundle.resolves)
    admission.lock_windows(db, in_order)
    _free_resolved(db, in_order)
    _copy_alerts(db, bundle.alerts, settings)
    _copy_deliveries(db, bundle.deliveries)
    if ended := _ended(db, in_order):
        resolution.resolve(db, sorted(ended), now, replica)
        resolution.backdate(db, ended)
    last_word.keep_true(db, in_order, now, replica)
    resolution.free_unheard(db, in_order, now)


def _free_resolved(db: sa.Connection, keys: Sequence[str]) -> None:
    """A window from before a resolve holds nothing, even if a later alert keeps its key firing."""
    later = resolves.c.key == windows.c.key, resolves.c.at > windows.c.opened_at
    stale = among(windows.c.key, "keys"), windows.c.firing, sa.exists().where(*later)
    db.execute(windows.update().where(*stale).values(level=FREED), {"keys": listed(keys)})


def _copy_alerts(db: sa.Connection, rows: Sequence[Mapping[str, Any]], settings: Settings) -> None:
    known = admission.known_ids(db, [row["id"] for row in rows])
    new = {row["id"]: row for row in rows if row["id"] not in known}
    in_order = sorted(new.values(), key=lambda row: row["accepted_at"])
    firings = [_draft(row, settings) for row in in_order if not row["is_resolve"]]
    for runs in rounds(firings, lambda *_: False):
        admission.accept(db, [draft for (draft,) in runs])
    if resolved := [row for row in in_order if row["is_resolve"]]:
        here = admission.lock_windows(db, [row["key"] for row in resolved])
        ids = {key: window.incident_id for key, window in here.items()}
        db.execute(alerts.insert(), [{**r, "incident_id": ids.get(r["key"])} for r in resolved])
    if ended := [
        {"own": row["id"], "at": row["resolved_at"]} for row in rows if row["resolved_at"]
    ]:
        mine = alerts.c.id == sa.bindparam("own"), alerts.c.resolved_at.is_(None)
        db.execute(alerts.update().where(*mine).values(resolved_at=sa.bindparam("at")), ended)


def _draft(row: Mapping[str, Any], settings: Settings) -> Draft:
    message = messages.read([row[column.name] for column in messages.COLUMNS])
    level, window = LEVELS[message.severity], row["ends_at"] - row["accepted_at"]
    draft = Draft(message, level, window, row["repeats"] + 1, (), row["replica"], Claim.WAIVED)
    return draft._replace(reason="ledger_down", groups=groups_for(message, settings, alone=True))


def _copy_deliveries(db: sa.Connection, rows: Sequence[Mapping[str, Any]]) -> None:
    """One that the ledger has already is finished if its copy is."""
    if not rows:
        return
    insert = upsert(db.dialect.name, deliveries)
    ending = "state", "finished_at", "replica", "error", "failures", "reported", "failing_since"
    either = insert.on_conflict_do_update(
        index_elements=["alert_id", "channel"],
        set_={name: insert.excluded[name] for name in (*ending, "token")},
        where=PENDING_BY_KEY & insert.excluded.finished_at.is_not(None),
    )
    latest = {(row["alert_id"], row["channel"]): row for row in rows}
    copies = [{k: v for k, v in row.items() if k != "id"} for row in latest.values()]
    db.execute(either, [copy | {"token": None} for copy in copies])


def _covering(key: str) -> list[str]:
    """The keys whose resolve ends `key`."""
    first, last = key_range(kind_of(key), subjectless=True)
    return [key, first] if first < key < last else [key]


def _ended(db: sa.Connection, keys: Sequence[str]) -> dict[str, float]:
    """The keys that are yet to be closed for a resolve that followed their last alert, and when."""
    covering = {key: _covering(key) for key in keys}
    marked = listed([each for names in covering.values() for each in names])
    query = resolves.select().where(among(resolves.c.key, "keys"))
    resolved_at = {row.key: row.at for row in db.execute(query, {"keys": marked})}
    latest = sa.select(alerts.c.key, sa.func.max(alerts.c.accepted_at)).group_by(alerts.c.key)
    raised = latest.where(
        among(alerts.c.key, "keys"), ~alerts.c.is_resolve, alerts.c.event == "firing"
    )
    is_unresolved = sa.func.count() > sa.func.count(alerts.c.resolved_at)
    is_firing = sa.exists().where(windows.c.key == alerts.c.key, windows.c.firing)
    raised, ended = raised.having(is_unresolved | is_firing), {}
    for key, raised_at in db.execute(raised, {"keys": listed(keys)}).all():
        if (at := max(resolved_at.get(name, 0) for name in covering[key])) > raised_at:
            ended[key] = at
    return ended
