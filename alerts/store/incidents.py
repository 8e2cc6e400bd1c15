"""Stored incidents. Whoever changes one has locked its key's window, except to count repeats."""

from collections.abc import Collection, Iterable, Mapping

import sqlalchemy as sa

from alerts import incidents as rules
from alerts.alert import key_range
from alerts.incidents import Incident
from alerts.message import Message
from alerts.store import messages
from alerts.store.tables import alerts, incidents, windows
from onebeat.ledger.prepared import Prepared, among, listed
from onebeat.severities import NAMES

COLUMNS = incidents.c[Incident._fields]
_MOST_CAUSES = 20_000


def is_open(now: float) -> sa.ColumnElement[bool]:
    """The one meaning of "firing". Naming the levels lets the index by level and end serve it."""
    levels = incidents.c.level.in_(list(NAMES))
    return levels & (incidents.c.ends_at > now) & incidents.c.ending.is_(None)


def latest(db: sa.Connection, keys: Collection[str], lock: bool = True) -> dict[str, Incident]:
    """The latest incident of each key, open or not."""
    rows = (_LOCK if lock else _LATEST).rows(db, {"keys": listed(list(keys))}) if keys else []
    return {row.key: Incident._make(row) for row in rows}


def causes(db: sa.Connection, kinds: Collection[str] | None, now: float) -> dict[str, Message]:
    """The latest alert of each open incident of these kinds, or of any, by the incident's id."""
    query = sa.select(*messages.COLUMNS, incidents.c.id.label("incident"))
    query = query.where(alerts.c.id == incidents.c.alert_id, is_open(now)).limit(_MOST_CAUSES)
    if kinds is None:
        queries = [query.order_by(incidents.c.level.desc())]
    else:
        queries = [query.where(_OF_WINDOW, _fires_as(kind)) for kind in kinds]
    return {row.incident: messages.read(row) for each in queries for row in db.execute(each)}


def save(db: sa.Connection, changed: Iterable[Incident], new: Iterable[Incident] = ()) -> None:
    _SAVE.run(db, *(each._asdict() | {"own": each.id} for each in changed))
    _ADD.run(db, *(each._asdict() for each in new))


def add_repeats(db: sa.Connection, counts: Mapping[str, int], now: float) -> None:
    """Count so many more repeats of each alert id, and of its incident."""
    if not counts:
        return
    after: dict[str, Incident] = {}
    for *row, alert_id in _OF_ALERTS.rows(db, {"ids": listed(list(counts))}):
        incident = after.get(row[0]) or Incident._make(row)
        after[incident.id] = rules.repeated(incident, counts[alert_id], now)
    changed = "times", "seen_at", "ends_at"
    _SAVE.run(db, *({"own": i.id, **{n: getattr(i, n) for n in changed}} for i in after.values()))
    _ADD_REPEATS.run(db, *({"alert": id_, "more": n} for id_, n in sorted(counts.items())))


def _fires_as(kind: str) -> sa.ColumnElement[bool]:
    first, last = key_range(kind)
    return (windows.c.key >= first) & (windows.c.key < last) & windows.c.firing


_OF_WINDOW = incidents.c.id == windows.c.incident_id
_latest = sa.select(*COLUMNS).where(_OF_WINDOW, among(windows.c.key, "keys"))
_LATEST = Prepared(_latest)
_LOCK = Prepared(_latest.order_by(incidents.c.id).with_for_update(of=incidents))
_OF_ALERTS = Prepared(
    sa.select(*COLUMNS, alerts.c.id.label("repeated"))
    .where(incidents.c.id == alerts.c.incident_id, among(alerts.c.id, "ids"))
    .order_by(incidents.c.id)
    .with_for_update(of=incidents)
)
_ADD = Prepared(incidents.insert())
_SAVE = Prepared(incidents.update().where(incidents.c.id == sa.bindparam("own")))
_ADD_REPEATS = Prepared(
    alerts.update()
    .where(alerts.c.id == sa.bindparam("alert"))
    .values(repeats=alerts.c.repeats + sa.bindparam("more"))
)
