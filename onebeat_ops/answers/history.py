"""What was sent, and what silences held back, the newest first."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from alerts.alert import key_of, key_range
from alerts.store import tables
from alerts.store.tables import alerts, silences
from onebeat.ledger.schema import Row
from onebeat.runtime import Runtime
from onebeat_ops.answers import accepted
from onebeat_ops.answers.accepted import Accepted

Keys = str | tuple[str, str] | None
"""One key, a range of keys, or all."""

_RECENT = 10_000


@dataclass(frozen=True)
class Silenced:
    """The raises of one key that one silence held back."""

    key: str
    silence_id: str
    kind: str
    subject: str
    title: str
    times: int
    first_at: float
    last_at: float
    reason: str | None
    """The silence's reason and end, unless it has been pruned."""
    until: float | None


def history(
    runtime: Runtime,
    kind: str | None = None,
    subject: str | None = None,
    limit: int = 50,
    since: float = 0,
) -> list[Accepted]:
    """Accepted alerts and later news of them. Raises ValueError for a kind that cannot be one."""
    found = accepted.read(runtime, alert_ids(runtime, _keys(kind, subject), limit))
    return [alert for alert in found if alert.accepted_at >= since]


def silenced(
    runtime: Runtime,
    kind: str | None = None,
    subject: str | None = None,
    limit: int = 50,
    since: float = 0,
) -> list[Silenced]:
    return [h for h in held_back(runtime, _keys(kind, subject), limit) if h.last_at >= since]


def latest_keys(runtime: Runtime, kind: str, subjectless: bool, limit: int = 50) -> list[str]:
    """The keys of the latest `limit` alerts of a kind, whether accepted or silenced."""
    keys = key_range(kind, subjectless)
    sent = runtime.ledger.read(lambda db: _newest(db, alerts.c.accepted_at, keys, limit))
    times = [(row.accepted_at, row.key) for row in sent]
    times += [(held.last_at, held.key) for held in held_back(runtime, keys, limit)]
    return list(dict.fromkeys(key for _, key in sorted(times, reverse=True)[:limit]))


def key_of_alert(runtime: Runtime, alert_id: str) -> str | None:
    query = sa.select(alerts.c.key).where(alerts.c.id == alert_id)
    return runtime.ledger.read(lambda db: db.scalar(query)) if alert_id.isprintable() else None


def alert_ids(runtime: Runtime, keys: Keys, limit: int) -> list[str]:
    rows = runtime.ledger.read(lambda db: _newest(db, alerts.c.accepted_at, keys, limit))
    return [row.id for row in rows]


def held_back(runtime: Runtime, keys: Keys, limit: int) -> list[Silenced]:
    def work(db: sa.Connection) -> list[Silenced]:
        rows = _newest(db, tables.silenced.c.last_at, keys, limit)
        named = silences.c.id.in_({row.silence_id for row in rows})
        query = sa.select(*silences.c["id", "reason", "ends_at"]).where(named)
        known = {row.id: row[1:] for row in db.execute(query)}
        return [Silenced(*row[:8], *known.get(row.silence_id, (None, None))) for row in rows]

    return runtime.ledger.read(work)


def _keys(kind: str | None, subject: str | None) -> Keys:
    if kind is None:
        return None
    return key_of(kind, subject) if subject else key_range(kind)


def _newest(db: sa.Connection, time: sa.Column[Any], keys: Keys, limit: int) -> Sequence[Row]:
    """The latest rows of the table of `time`, which has an index by key and another by time."""
    table, key = time.table, time.table.c.key
    newest = sa.select(table).order_by(time.desc()).limit(limit)
    if keys is None:
        return db.execute(newest).all()
    if isinstance(keys, str):
        return db.execute(newest.where(key == keys)).all()

    # A common kind is soon found among the recent rows, and a rare one has few keys to sort.
    # Adding nothing to a column keeps the planner from the index that does not suit.
    first, last = keys
    recent = sa.select(key, time).order_by(time.desc()).limit(_RECENT).subquery()
    among_recent = sa.select(recent).where(recent.c.key >= first, recent.c.key < last)
    found = db.execute(among_recent.order_by(recent.c[time.name].desc()).limit(limit)).all()
    if len(found) < limit:
        by_key = sa.select(key, time).where(key >= first, key < last)
        found = db.execute(by_key.order_by((time + 0).desc()).limit(limit)).all()
    if not found:
        return []
    wanted = sa.select(table).where(key.in_({row.key for row in found}), time >= found[-1][1])
    return db.execute(wanted.order_by((time + 0).desc()).limit(limit)).all()
