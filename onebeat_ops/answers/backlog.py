"""Deliveries that have not arrived: those that wait, and those that have failed for good."""

from collections.abc import Iterator
from dataclasses import dataclass

import sqlalchemy as sa

from alerts.policy import RETRY_FOR
from alerts.store.tables import FAILED, PENDING, alerts, deliveries
from onebeat.runtime import Runtime
from onebeat_ops.answers.counts import Count

MOST_COUNTED = 10_000


@dataclass(frozen=True)
class Backlog:
    channel: str
    waiting: Count
    since: float | None = None
    """When the oldest of those counted was queued."""
    error: str | None = None
    """Why its last attempt failed."""


@dataclass(frozen=True)
class FailedDelivery:
    alert_id: str
    key: str
    kind: str
    subject: str
    severity: str
    title: str
    is_resolve: bool
    channel: str
    failed_at: float
    failures: int
    error: str


@dataclass(frozen=True)
class Failed:
    deliveries: list[FailedDelivery]
    """The newest first."""
    count: Count


def backlog(runtime: Runtime, most: int | None = None) -> list[Backlog]:
    """One entry for each channel in the settings, and for any other that something waits for.

    Each is counted up to `most`, or else `MOST_COUNTED`.
    """
    idle = {name: Backlog(name, Count(0)) for name in runtime.settings.channels}
    busy = runtime.ledger.read(
        lambda db: {one.channel: one for one in _backlogs(db, most or MOST_COUNTED)}
    )
    return list((idle | busy).values())


def failed(runtime: Runtime, limit: int = 20) -> Failed:
    return runtime.ledger.read(lambda db: _failed(db, limit))


def _backlogs(db: sa.Connection, most: int) -> Iterator[Backlog]:
    """Steps from one channel to the next along the index, which GROUP BY would read whole."""
    in_order = deliveries.c["channel", "urgent", "due_at", "id"]
    first = sa.select(deliveries.c.channel).where(PENDING).order_by(*in_order).limit(1)
    channel = db.scalar(first)
    while channel is not None:
        mine = sa.select(deliveries.c.id).where(PENDING, deliveries.c.channel == channel)
        some = mine.order_by(*in_order).limit(most + 1).subquery()
        found, oldest = db.execute(sa.select(sa.func.count(), sa.func.min(some.c.id))).one()
        facts = sa.select(*deliveries.c["expires_at", "error"]).where(deliveries.c.id == oldest)
        if row := db.execute(facts).first():
            waiting = Count.up_to(most, found)
            yield Backlog(channel, waiting, row.expires_at - RETRY_FOR, row.error)
        channel = db.scalar(first.where(deliveries.c.channel > channel))


def _failed(db: sa.Connection, limit: int) -> Failed:
    newest = (
        sa.select(
            *alerts.c["id", "key", "kind", "subject", "severity", "title", "is_resolve"],
            *deliveries.c["channel", "finished_at", "failures", "error"],
        )
        .join_from(deliveries, alerts, alerts.c.id == deliveries.c.alert_id)
        .order_by(deliveries.c.finished_at.desc())
        .limit(limit)
    )
    # By delivery: one that is reported between the two reads is in both.
    each = {
        (row.id, row.channel): FailedDelivery(*row)
        for reported in (False, True)  # The index is in order of time within each.
        for row in db.execute(newest.where(FAILED, deliveries.c.reported == reported))
    }
    some = sa.select(deliveries.c.reported).where(FAILED).order_by(deliveries.c.reported)
    count = sa.select(sa.func.count()).select_from(some.limit(MOST_COUNTED + 1).subquery())
    found = sorted(each.values(), key=lambda delivery: -delivery.failed_at)
    return Failed(found[:limit], Count.up_to(MOST_COUNTED, db.scalar(count) or 0))
