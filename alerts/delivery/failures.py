"""Tells the other channels of deliveries that have failed for good."""

import logging
from collections.abc import Sequence
from functools import partial

import sqlalchemy as sa

from alerts import reports
from alerts.announcing import announce
from alerts.policy import Claim
from alerts.store import admission, troubles
from onebeat.ledger import Ledger
from onebeat.ledger.schema import Row
from onebeat.runtime import Runtime

log = logging.getLogger(__name__)


def report_failures(runtime: Runtime, store: Ledger) -> int:
    """Raise one alert for each channel with new final failures, on the other channels."""
    now, total = runtime.redis.now(), 0

    def report(db: sa.Connection, channel: str) -> Sequence[Row]:
        rows = troubles.take_unreported(db, channel, reports.FAILED, reports.LARGEST, now)
        # A report that fails is only logged, or two broken channels would report on each other.
        if news := [row for row in rows if row.kind != reports.FAILED and not row.is_known]:
            alert = reports.failed(channel, news, [row.error for row in news])
            announce(db, runtime, alert, now, Claim.WAIVED, avoid=channel)
        return rows

    for name in store.read(troubles.unreported_channels):
        for row in admission.write(store, partial(report, channel=name)):
            log.error("Gave up on %s for alert %s, %r: %s", name, row.id, row.title, row.error)
            total += 1
    return total
