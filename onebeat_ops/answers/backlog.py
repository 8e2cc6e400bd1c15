"""Deliveries that have not arrived: those that wait, and those that have failed for good."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from alerts.policy import RETRY_FOR
from alerts.store import troubles
from alerts.store.tables import FAILED, HELD, PENDING, alerts, deliveries
from alerts.store.troubles import STILL_OWED
from onebeat.runtime import Runtime
from onebeat_ops.answers.counts import Count, total
from onebeat_ops.answers.paging import Page, holds_of, mentions, scan

MOST_COUNTED, MOST_FAILURES_COUNTED = 10_000, 1_000
STATES = ("failed", "waiting", "held")
_BY_DUE, _BY_FAILURE = deliveries.c["urgent", "due_at", "id"], deliveries.c["finished_at", "id"]


@dataclass(frozen=True)
class Backlog:
    channel: str
    waiting: Count
    since: float | None = None
    """When the oldest of those counted was queued."""
    error: str | None = None
    """Why its last attempt failed."""


@dataclass(frozen=True)
class Undelivered:
    id: int
    alert_id: str
    incident_id: str | None
    key: str
    kind: str
    subject: str
    severity: str
    title: str
    is_resolve: bool
    event: str
    accepted_at: float
    channel: str
    state: str
    """pending, held or failed."""
    due_at: float
    failed_at: float | None
    """Or when it was put on hold."""
    failures: int
    error: str | None


@dataclass(frozen=True)
class Failed:
    """The failed deliveries that are still owed: not resolved since, nor followed by later news."""

    deliveries: list[Undelivered]
    """The newest first."""
    count: Count
    by_channel: dict[str, Count]
    """Only the channels that have any."""


def backlog(runtime: Runtime, most: int | None = None) -> list[Backlog]:
    """One entry for each channel in the settings, and for any other that something waits for.

    Each is counted up to `most`, or else `MOST_COUNTED`.
    """
    idle = {name: Backlog(name, Count(0)) for name in runtime.settings.channels}
    busy = runtime.ledger.read(
        lambda db: {one.channel: one for one in _backlogs(db, most or MOST_COUNTED)}
    )
    return list((idle | busy).values())


def failed(runtime: Runtime, limit: int = 20, most: int | None = None) -> Failed:
    """Each channel's are counted up to `most`, or else `MOST_FAILURES_COUNTED`."""
    return runtime.ledger.read(lambda db: _failed(db, limit, most or MOST_FAILURES_COUNTED))


def channels(runtime: Runtime, limit: int = 20) -> tuple[list[Backlog], Failed]:
    """`backlog` and `failed`. A delivery that fails between the two reads is not in both."""
    waiting, lost = backlog(runtime), failed(runtime, limit)
    if any(one.since and one.waiting.exact and one.channel in lost.by_channel for one in waiting):
        waiting = backlog(runtime)
    return waiting, lost


def undelivered(
    runtime: Runtime,
    state: str,
    channel: str = "",
    text: str = "",
    after: str = "",
    limit: int = 50,
) -> Page[Undelivered]:
    """The deliveries in one of `STATES`, by channel. Raises ValueError for a bad `after`."""
    own = deliveries.c
    words = mentions(text, *alerts.c["title", "kind", "subject"])

    def work(db: sa.Connection) -> Page[Undelivered]:
        wanted = [holds_of(alerts.c.id == own.alert_id, words)] if words else []
        if state == "held":
            mine = [own.channel == channel] if channel else []
            page = scan(db, {"": HELD}, own["held_by", "key", "id"], wanted + mine, after, limit)
        else:
            which, order = (STILL_OWED, _BY_FAILURE) if state == "failed" else (PENDING, _BY_DUE)
            names = _failed_channels(db) if state == "failed" else troubles.waiting_channels(db)
            if words and state == "failed":  # Match the words first, which is the cheaper test.
                which, wanted = FAILED, [sa.case((wanted[0], STILL_OWED), else_=sa.false())]
            parts = {n: which & (own.channel == n) for n in names if channel in ("", n)}
            page = scan(db, parts, order, wanted, after, limit)
        return Page(_undelivered(db, page.rows), page.after, page.is_cut)

    return runtime.ledger.read(work)


def _backlogs(db: sa.Connection, most: int) -> Iterator[Backlog]:
    for channel in troubles.waiting_channels(db):
        mine = sa.select(deliveries.c.id).where(PENDING, deliveries.c.channel == channel)
        some = mine.order_by(*_BY_DUE).limit(most + 1).subquery()
        found, oldest = db.execute(sa.select(sa.func.count(), sa.func.min(some.c.id))).one()
        facts = sa.select(*deliveries.c["expires_at", "error"]).where(deliveries.c.id == oldest)
        if row := db.execute(facts).first():
            waiting = Count.up_to(most, found)
            yield Backlog(channel, waiting, row.expires_at - RETRY_FOR, row.error)


def _failed(db: sa.Connection, limit: int, most: int) -> Failed:
    by_channel, newest = {}, list[tuple[float, int]]()
    for channel in _failed_channels(db):
        owed = sa.select(*_BY_FAILURE).where(STILL_OWED, deliveries.c.channel == channel)
        rows = db.execute(owed.order_by(*map(sa.desc, _BY_FAILURE)).limit(most + 1)).all()
        if rows:
            by_channel[channel] = Count.up_to(most, len(rows))
            newest += [(at, delivery) for at, delivery in rows[:limit]]
    ids = [delivery for _, delivery in sorted(newest, reverse=True)[:limit]]
    return Failed(_undelivered(db, ids), total(by_channel.values()), by_channel)


def _failed_channels(db: sa.Connection) -> list[str]:
    """Steps from one channel to the next along the index, which DISTINCT would read whole."""
    channel = deliveries.c.channel
    first = sa.select(channel).where(FAILED).order_by(channel, *_BY_FAILURE).limit(1)
    found: list[str] = []
    while name := db.scalar(first.where(channel > found[-1]) if found else first):
        found.append(name)
    return found


def _undelivered(db: sa.Connection, ids: Sequence[int]) -> list[Undelivered]:
    query = sa.select(
        *deliveries.c["id", "alert_id"],
        *alerts.c["incident_id", "key", "kind", "subject", "severity", "title", "is_resolve"],
        *alerts.c["event", "accepted_at"],
        *deliveries.c["channel", "state", "due_at", "finished_at", "failures", "error"],
    ).where(alerts.c.id == deliveries.c.alert_id, deliveries.c.id.in_(ids))
    found = {row.id: Undelivered(*row) for row in db.execute(query)}
    return [found[each] for each in ids if each in found]
