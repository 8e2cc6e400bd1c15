"""Frees the claims of windows that were closed early, and raises again what they dropped."""

from collections.abc import Sequence

import sqlalchemy as sa

from alerts import records
from alerts.admission import BATCH, Admission
from alerts.alert import Alert, Raised
from alerts.tables import alerts, windows
from onebeat.claims import Claims
from onebeat.ledger.schema import Row
from onebeat.runtime import Runtime

_CLOSING = (
    sa.select(*records.MESSAGE, alerts.c.ends_at, windows.c.closed_at)
    .join_from(windows, alerts, alerts.c.id == windows.c.alert_id)
    .where(windows.c.closed_at.is_not(None))
    .limit(BATCH)
)
_FREED = (
    windows.update()
    .where(windows.c.key == sa.bindparam("freed"), windows.c.closed_at == sa.bindparam("closed"))
    .values(closed_at=None)
)


def free(runtime: Runtime, keys: Sequence[str] | None = None) -> bool:
    """Free one batch of claims, among `keys` if given. Returns whether there may be more."""
    query = _CLOSING if keys is None else _CLOSING.where(windows.c.key.in_(keys))
    rows = runtime.ledger.read(lambda db: db.execute(query).all())
    if not rows:
        return False
    last_dropped = Claims(runtime.redis, "alert").void(row.key for row in rows)
    dropped = zip(rows, last_dropped, strict=True)
    if wronged := [_again(row, int(level)) for row, (at, level) in dropped if at > row.closed_at]:
        runtime.part(Admission).decide(wronged, standing=True)
    freed = [{"freed": row.key, "closed": row.closed_at} for row in rows]
    runtime.ledger.write(lambda db: db.execute(_FREED, freed).close())
    return len(rows) == BATCH


def suspect_all(runtime: Runtime) -> None:
    """Have every such claim freed once more: a snapshot or a replica may have brought it back."""
    now = runtime.redis.now()
    stale = (
        windows.c.claimed_until > now,
        windows.c.ends_at + 0 <= now,
        windows.c.closed_at.is_(None),
    )
    mark = windows.update().where(*stale).values(closed_at=windows.c.ends_at)
    runtime.ledger.write(lambda db: db.execute(mark).close())


def _again(row: Row, level: int) -> Raised:
    """Redis keeps no text of a repeat, so it is raised with that of the alert it repeated."""
    last = records.message_of(row)
    alert = Alert(last.kind, last.subject, last.title, last.body, labels=last.labels)
    window = row.ends_at - row.accepted_at
    return Raised(alert, last.key, level, window, reason="reopened")
