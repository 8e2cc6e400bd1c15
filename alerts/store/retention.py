"""Removes old alerts, but none that is undelivered or has an open window or incident."""

import sqlalchemy as sa

from alerts.store.tables import (
    PENDING,
    alerts,
    attempts,
    deliveries,
    groups,
    incidents,
    members,
    resolves,
    silenced,
    silences,
    sources,
    windows,
)


def prune(db: sa.Connection, before: float, limit: int) -> int:
    """Remove up to `limit` alerts whose windows ended before `before`. Returns how many."""
    unfinished = sa.exists().where(
        deliveries.c.alert_id == alerts.c.id,
        PENDING | (deliveries.c.reported == sa.false()) | (deliveries.c.finished_at >= before),
    )
    kept_open = sa.exists().where(
        windows.c.key == alerts.c.key,
        windows.c.alert_id == alerts.c.id,
        windows.c.ends_at >= before,
    )
    of_recent_incident = sa.exists().where(
        incidents.c.id == alerts.c.incident_id, incidents.c.ends_at >= before
    )
    old = sa.select(alerts.c.id, alerts.c.key).where(
        alerts.c.accepted_at < before,
        alerts.c.ends_at < before,
        ~unfinished,
        ~kept_open,
        ~of_recent_incident,
    )
    rows = db.execute(old.order_by(alerts.c.accepted_at).limit(limit)).all()
    if rows:
        ids, keys = zip(*rows, strict=True)
        db.execute(windows.delete().where(windows.c.key.in_(keys), windows.c.alert_id.in_(ids)))
        ended = sa.select(alerts.c.incident_id).where(alerts.c.id.in_(ids))
        db.execute(members.delete().where(members.c.incident_id.in_(ended)))
        db.execute(incidents.delete().where(incidents.c.id.in_(ended)))
        db.execute(attempts.delete().where(attempts.c.alert_id.in_(ids)))
        db.execute(deliveries.delete().where(deliveries.c.alert_id.in_(ids)))
        db.execute(alerts.delete().where(alerts.c.id.in_(ids)))
    held = sa.select(silenced.c.key).where(silenced.c.last_at < before).limit(limit)
    forgotten = db.execute(
        silenced.delete().where(silenced.c.key.in_(held), silenced.c.last_at < before)
    )
    is_empty = ~sa.exists().where(members.c.group_key == groups.c.key)
    db.execute(groups.delete().where(groups.c.due_at.is_(None), is_empty))
    db.execute(sources.delete().where(sources.c.seen_at < before))
    db.execute(silences.delete().where(silences.c.ends_at < before))
    resolved = sa.select(resolves.c.key).where(resolves.c.at < before).limit(limit)
    unmarked = db.execute(resolves.delete().where(resolves.c.key.in_(resolved)))
    return max(len(rows), forgotten.rowcount, unmarked.rowcount)
