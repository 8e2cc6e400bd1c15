"""Deliveries that have failed for good: reporting them, and trying them again on request."""

import contextlib
import logging
from collections.abc import Sequence

import sqlalchemy as sa

from alerts import stale_claims
from alerts.admission import BATCH, Admission
from alerts.alert import Alert, identify, key_of
from alerts.delivery import outbox
from alerts.delivery.wakeup import Dispatcher
from alerts.records import RETRY_FOR
from alerts.tables import FAILED, PENDING, alerts, deliveries, windows
from onebeat.errors import Unavailable
from onebeat.ledger.schema import Row
from onebeat.runtime import Runtime

log = logging.getLogger(__name__)

KIND = "onebeat_delivery_failed"
_REPORT_EVERY = 60  # Later failures on the same channel wait for the next report.
_LISTED = 20

_UNREPORTED = FAILED, deliveries.c.reported == sa.false()


def follow_up(runtime: Runtime) -> None:
    """What the sweep would do in a moment, done at once."""
    with contextlib.suppress(Unavailable):
        stale_claims.free(runtime)
        report(runtime)


def report(runtime: Runtime) -> None:
    """Raise one alert for each channel with new failures, on the other channels."""
    failing = sa.select(deliveries.c.channel).where(*_UNREPORTED).distinct()
    for channel in runtime.ledger.read(lambda db: db.scalars(failing).all()):
        _report(runtime, channel)


def _report(runtime: Runtime, channel: str) -> None:
    now = runtime.redis.now()
    rows = runtime.ledger.read(lambda db: _to_report(db, channel, now))
    theirs = [row for row in rows if not row.kind.startswith("onebeat_")]
    if theirs:
        raised = identify(_summary(channel, theirs), {})
        raised.avoid = channel
        outcome = runtime.part(Admission).decide([raised], standing=True)[0]
        if outcome.status != "silenced" and outcome.id != raised.alert.id:
            return
    for row in rows:
        log.error("Gave up on %s for alert %s, %r: %s", channel, row.alert_id, row.title, row.error)
    if rows:
        mark = deliveries.update().where(deliveries.c.id.in_([row.id for row in rows]))
        runtime.ledger.write(lambda db: db.execute(mark.values(reported=True)).close())


def _to_report(db: sa.Connection, channel: str, now: float) -> Sequence[Row]:
    query = (
        sa.select(
            *deliveries.c["id", "alert_id", "error", "failures"],
            *alerts.c["kind", "severity", "title"],
        )
        .join(alerts, alerts.c.id == deliveries.c.alert_id)
        .where(*_UNREPORTED, deliveries.c.channel == channel)
    )
    just_reported = sa.exists().where(
        windows.c.key == key_of(KIND, channel), windows.c.ends_at > now
    )
    if db.scalar(sa.select(just_reported)):
        query = query.where(deliveries.c.overtakes)
    return db.execute(query.order_by(deliveries.c.id).limit(10 * BATCH)).all()


def _summary(channel: str, rows: Sequence[Row]) -> Alert:
    worst = sorted(rows, key=lambda row: row.severity)
    lines = [f"[{row.severity}] {row.title}: {row.error}" for row in worst[:_LISTED]]
    if len(rows) > _LISTED:
        lines.append(f"and {len(rows) - _LISTED} more")
    what = f"{len(rows)} alerts" if len(rows) > 1 else f'"{rows[0].title}"'
    return Alert(
        KIND,
        channel,
        f"Could not deliver {what} to {channel}",
        "\n".join([*lines, "Mend the channel, then run `onebeat retry`."]),
        severity=min(worst[0].severity, "P1"),
        window=_REPORT_EVERY,
        # Replicas that report the same rows raise the same event.
        id=f"failed-{rows[0].alert_id[:150]}-{rows[-1].id}-{rows[-1].failures}",
    )


def expire_unknown(runtime: Runtime) -> None:
    """Fail what has waited its 24 h for a channel that is no longer in the settings."""
    now = runtime.redis.now()
    unknown = deliveries.c.channel.not_in(list(runtime.settings.channels))
    expired = (
        sa.select(deliveries.c.id)
        .where(PENDING, unknown, deliveries.c.expires_at < now)
        .limit(BATCH)
    )
    error = "the channel is no longer in the settings"
    fail = deliveries.update().values(
        state="failed", token=None, error=error, finished_at=now, reported=False
    )

    def work(db: sa.Connection) -> None:
        ids = db.scalars(
            fail.where(deliveries.c.id.in_(due)).returning(deliveries.c.alert_id)
        ).all()
        outbox.close_failed_windows(db, ids, now)

    if due := runtime.ledger.read(lambda db: db.scalars(expired).all()):
        runtime.ledger.write(work)


def retry(runtime: Runtime, alert_id: str | None = None, channel: str | None = None) -> int:
    """Queue failed deliveries again, and return how many.

    One that a later resolve or firing has made untrue stays failed: it would arrive out of order.
    """
    now, later = runtime.redis.now(), alerts.alias("later")
    overtaken = sa.exists().where(
        alerts.c.id == deliveries.c.alert_id,
        later.c.key == alerts.c.key,
        later.c.accepted_at > alerts.c.accepted_at,
        later.c.is_resolve != alerts.c.is_resolve,
    )
    resolved = sa.exists().where(
        alerts.c.id == deliveries.c.alert_id, alerts.c.resolved_at.is_not(None)
    )
    again = deliveries.update().where(FAILED, ~overtaken, ~resolved)
    if alert_id:
        again = again.where(deliveries.c.alert_id == alert_id)
    if channel:
        again = again.where(deliveries.c.channel == channel)
    again = again.values(
        state="pending", due_at=now, expires_at=now + RETRY_FOR, finished_at=None, reported=None
    )
    if count := runtime.ledger.write(lambda db: db.execute(again).rowcount):
        runtime.part(Dispatcher).wake()
    return count
