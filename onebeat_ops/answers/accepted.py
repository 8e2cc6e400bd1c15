"""An accepted alert or later news of it, with its deliveries and its live count of repeats."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from alerts import repeats
from alerts.store.tables import alerts, attempts, deliveries
from onebeat.batches import batched
from onebeat.errors import Unavailable
from onebeat.ledger.schema import Row
from onebeat.runtime import Runtime

_BATCH = 1000


@dataclass(frozen=True)
class Attempt:
    """One that failed."""

    at: float
    replica: str
    error: str


@dataclass(frozen=True)
class Delivery:
    alert_id: str
    channel: str
    state: str
    """pending, held, delivered, digested, failed or cancelled."""
    due_at: float
    finished_at: float | None
    replica: str | None
    failures: int
    error: str | None
    attempts: list[Attempt]
    """Filled only in a timeline."""


@dataclass(frozen=True)
class Accepted:
    id: str
    key: str
    kind: str
    subject: str
    severity: str
    title: str
    body: str
    is_resolve: bool
    reason: str
    """Why it passed: an `alerts.alert.Reason`."""
    event: str
    """Unless it is a resolve: firing, reminder, escalation, acknowledged, or a group's update."""
    incident_id: str | None
    replica: str
    accepted_at: float
    ends_at: float
    resolved_at: float | None
    labels: dict[str, str]
    repeats: int
    deliveries: list[Delivery]
    by: str
    """Who acknowledged."""
    note: str


_PLAIN = Accepted.__annotations__.keys() - {"labels", "repeats", "deliveries", "by", "note"}
_DELIVERY = Delivery.__annotations__.keys() - {"attempts"}


def read(runtime: Runtime, ids: Sequence[str], with_attempts: bool = False) -> list[Accepted]:
    """The alerts with these ids, in that order. One that has just been pruned is left out."""
    found: dict[str, Accepted] = {}
    for batch in batched(ids, _BATCH):
        found |= _read(runtime, batch, with_attempts)
    return [found[alert_id] for alert_id in ids if alert_id in found]


def unmoved(runtime: Runtime, ids: Sequence[str]) -> dict[str, int]:
    """The repeats that only Redis has counted so far, if it answers."""
    try:
        return repeats.unmoved(runtime.redis, ids)
    except Unavailable:
        return {}


def _read(runtime: Runtime, ids: Sequence[str], with_attempts: bool) -> dict[str, Accepted]:
    def rows_of(db: sa.Connection) -> tuple[Sequence[Row], dict[str, list[Delivery]]]:
        rows = db.execute(sa.select(alerts).where(alerts.c.id.in_(ids))).all()
        return rows, _deliveries(db, ids, _attempts(db, ids) if with_attempts else {})

    rows, queued = runtime.ledger.read(rows_of)
    more = unmoved(runtime, ids)
    return {
        row.id: Accepted(
            **{name: getattr(row, name) for name in _PLAIN},
            labels=json.loads(row.labels),
            repeats=row.repeats + more.get(row.id, 0),
            deliveries=queued[row.id],
            **{name: json.loads(row.details or "{}").get(name, "") for name in ("by", "note")},
        )
        for row in rows
    }


def _deliveries(
    db: sa.Connection, ids: Sequence[str], tried: dict[tuple[str, str], list[Attempt]]
) -> dict[str, list[Delivery]]:
    found = defaultdict(list)
    query = sa.select(deliveries).where(deliveries.c.alert_id.in_(ids))
    for row in db.execute(query.order_by(deliveries.c.alert_id, deliveries.c.channel)):
        facts = {name: getattr(row, name) for name in _DELIVERY}
        own = tried.get((row.alert_id, row.channel), [])
        found[row.alert_id].append(Delivery(**facts, attempts=own))
    return found


def _attempts(db: sa.Connection, ids: Sequence[str]) -> dict[tuple[str, str], list[Attempt]]:
    found = defaultdict(list)
    query = sa.select(attempts).where(attempts.c.alert_id.in_(ids))
    for row in sorted(db.execute(query), key=lambda row: row.id):
        found[row.alert_id, row.channel].append(Attempt(row.at, row.replica, row.error))
    return found
