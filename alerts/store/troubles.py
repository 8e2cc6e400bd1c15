"""Deliveries in trouble: failed for good, failing, stranded, or overtaken by their resolves."""

from collections.abc import Collection, Sequence

import sqlalchemy as sa

from alerts.alert import key_of
from alerts.message import Message
from alerts.policy import RETRY_FOR
from alerts.store import messages
from alerts.store.tables import FAILED, PENDING, PENDING_BY_KIND, alerts, deliveries, windows
from onebeat.ledger.prepared import among, listed
from onebeat.ledger.schema import Row

_OF_ALERT = alerts.c.id == deliveries.c.alert_id
_UNREPORTED = FAILED, deliveries.c.reported == sa.false()
_FAILING = deliveries.c.failing_since.is_not(None), deliveries.c.state.concat("") == "pending"

_own, _later, _again = alerts.alias("own"), alerts.alias("later"), deliveries.alias("again")
_is_resolved = sa.exists().where(
    _own.c.id == deliveries.c.alert_id, _own.c.resolved_at.is_not(None)
)
_is_superseded = sa.exists().where(
    _later.c.key == deliveries.c.key,
    _again.c.alert_id == _later.c.id,
    _again.c.channel == deliveries.c.channel,
    _again.c.id > deliveries.c.id,
    _again.c.state != "cancelled",
    _later.c.event != "acknowledged",
)
_earlier = alerts.alias("earlier")
_has_failed_before = sa.exists().where(
    _earlier.c.key == alerts.c.key,
    _earlier.c.incident_id == alerts.c.incident_id,
    _earlier.c.severity == alerts.c.severity,
    _again.c.alert_id == _earlier.c.id,
    _again.c.channel == deliveries.c.channel,
    _again.c.id < deliveries.c.id,
    _again.c.state == "failed",
)
STILL_OWED = FAILED & ~_is_resolved & ~_is_superseded
"""A failed delivery that is still its channel's latest news of the key, and still true."""


def unreported_channels(db: sa.Connection) -> Sequence[str]:
    return db.scalars(sa.select(deliveries.c.channel).where(*_UNREPORTED).distinct()).all()


def take_unreported(
    db: sa.Connection, channel: str, report_kind: str, limit: int, now: float
) -> Sequence[Row]:
    """Mark a channel's new failures as reported. While its last report is fresh, only P0 alerts.

    A failure `is_known` if that report still stands, and its incident has failed there before.
    """
    new = sa.select(deliveries.c.id).where(*_UNREPORTED, deliveries.c.channel == channel)
    report = windows.c.key == key_of(report_kind, channel)
    if db.scalar(sa.select(sa.exists().where(report, windows.c.ends_at > now))):
        new = new.where(deliveries.c.overtakes)
    ids = db.scalars(new.limit(limit).with_for_update(skip_locked=True)).all()
    mine, named = among(deliveries.c.id, "ids"), {"ids": listed(ids)}
    db.execute(deliveries.update().where(mine).values(reported=True), named)
    is_known = sa.exists().where(report, windows.c.firing) & ~deliveries.c.overtakes
    facts = sa.select(*alerts.c["id", "kind", "severity", "title"], deliveries.c.error)
    facts = facts.add_columns((is_known & _has_failed_before).label("is_known"))
    return db.execute(facts.where(_OF_ALERT, mine).order_by(deliveries.c.id), named).all()


def has_recovered(db: sa.Connection, channel: str, report_kind: str) -> bool:
    """Whether nothing that failed on `channel` is still owed, or being tried again."""
    mine = deliveries.c.channel == channel, deliveries.c.kind != report_kind
    troubled = sa.exists().where(*mine, STILL_OWED) | sa.exists().where(*mine, *_FAILING)
    return not db.scalar(sa.select(troubled))


def retry(db: sa.Connection, now: float, alert_id: str | None, channel: str | None) -> int:
    """Queue again the failed deliveries that are still owed, and return how many."""
    again = deliveries.update().where(STILL_OWED)
    if alert_id:
        again = again.where(deliveries.c.alert_id == alert_id)
    if channel:
        again = again.where(deliveries.c.channel == channel)
    fresh = {"due_at": 0, "expires_at": now + RETRY_FOR, "failing_since": now}
    pending = again.values(state="pending", finished_at=None, reported=None, **fresh)
    return db.execute(pending).rowcount


def failing_channels(db: sa.Connection) -> dict[str, float]:
    """For each channel with a delivery that waits after a failure, when the first one failed."""
    first = sa.select(deliveries.c.channel, sa.func.min(deliveries.c.failing_since))
    rows = db.execute(first.where(*_FAILING).group_by(deliveries.c.channel))
    return {channel: since for channel, since in rows if since}


def last_error(db: sa.Connection, channel: str) -> str:
    error = sa.select(deliveries.c.error).where(*_FAILING, deliveries.c.channel == channel)
    return str(db.scalar(error.order_by(deliveries.c.failing_since).limit(1)))


def most_severe(db: sa.Connection, channel: str, before: float, limit: int) -> Sequence[Row]:
    """The most severe of what was queued for `channel` before a time, and still waits."""
    mine = PENDING_BY_KIND, deliveries.c.channel == channel
    query = sa.select(*alerts.c["severity", "title"]).where(_OF_ALERT, *mine)
    old = query.where(deliveries.c.expires_at < before + RETRY_FOR)
    return db.execute(old.order_by(deliveries.c.level.desc()).limit(limit)).all()


def waiting_channels(db: sa.Connection) -> list[str]:
    """Steps from one channel to the next along the index, which DISTINCT would read whole."""
    in_order = deliveries.c["channel", "urgent", "due_at", "id"]
    first = sa.select(deliveries.c.channel).where(PENDING).order_by(*in_order).limit(1)
    found: list[str] = []
    while name := db.scalar(first.where(deliveries.c.channel > found[-1]) if found else first):
        found.append(name)
    return found


def waiting(db: sa.Connection, channel: str, limit: int) -> dict[int, Message]:
    """The oldest messages that wait for `channel`, by the ids of their deliveries."""
    query = sa.select(*messages.COLUMNS, deliveries.c.id.label("delivery"))
    mine = query.where(_OF_ALERT, PENDING, deliveries.c.channel == channel)
    rows = db.execute(mine.order_by(deliveries.c.id).limit(limit))
    return {row.delivery: messages.read(row) for row in rows}


def routed(db: sa.Connection, alert_ids: Collection[str]) -> set[tuple[str, str]]:
    """Each (alert id, channel) that has a delivery."""
    query = sa.select(*deliveries.c["alert_id", "channel"]).where(
        among(deliveries.c.alert_id, "ids")
    )
    return {(row[0], row[1]) for row in db.execute(query, {"ids": listed(list(alert_ids))})}


def resolved_untried(db: sa.Connection, channel: str, limit: int) -> Sequence[Row]:
    """The alerts, P0 apart, that were resolved before `channel` had been asked to take them."""
    untried = ~deliveries.c.urgent, deliveries.c.failures == 0, deliveries.c.token.is_(None)
    query = sa.select(deliveries.c.id, *alerts.c["kind", "severity", "title", "resolved_at"])
    mine = query.where(_OF_ALERT, PENDING, deliveries.c.channel == channel, *untried)
    return db.execute(mine.where(alerts.c.resolved_at.is_not(None)).limit(limit)).all()
