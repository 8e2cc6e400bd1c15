"""The ledger's side of delivery: what is due, leasing it, and recording how it went."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from alerts import records
from alerts.channels import ChannelError
from alerts.delivery.lanes import LEASE, Lane, Lanes, backoff
from alerts.tables import PENDING, alerts, attempts, deliveries, turns, windows
from onebeat.ledger.prepared import Prepared, among, listed
from onebeat.ledger.schema import Row, upsert
from onebeat.runtime import Runtime

LARGEST_DIGEST = 5_000
_DIGEST_PAST = 5.0  # Seconds that a paced channel would need to send its backlog one by one.
_ATTEMPTS_KEPT = 50

_earlier, _previous = deliveries.alias("earlier"), alerts.alias("previous")
# Not NOT EXISTS, which PostgreSQL may turn into a join of every pending row with every other.
_IN_ORDER = (
    sa.select(_earlier.c.id)
    .where(
        _earlier.c.finished_at.is_(None),
        _earlier.c.key == deliveries.c.key,
        _earlier.c.channel == deliveries.c.channel,
        _earlier.c.id < deliveries.c.id,
        _earlier.c.is_resolve | ~deliveries.c.overtakes,
    )
    .limit(1)
    .scalar_subquery()
    .is_(None)
)
_IN_LANE = (
    PENDING,
    deliveries.c.channel == sa.bindparam("lane"),
    deliveries.c.urgent == sa.bindparam("lane_is_urgent"),
)
_due = (
    sa.select(deliveries.c.id)
    .where(*_IN_LANE, deliveries.c.due_at <= sa.bindparam("now"), _IN_ORDER)
    .order_by(deliveries.c.due_at, deliveries.c.id)
    .limit(sa.bindparam("most", type_=sa.Integer))
)
_DUE = Prepared(_due)
# A materialised CTE, because PostgreSQL may run a subquery, and so its limit, more than once.
_chosen = (
    _due.with_for_update(skip_locked=True)
    .cte("chosen")
    .prefix_with("MATERIALIZED", dialect="postgresql")
)
_LEASE = Prepared(deliveries.update().where(deliveries.c.id.in_(sa.select(_chosen.c.id))))
_STILL_MINE = deliveries.c.token == sa.bindparam("lease")  # Whatever ends a lease clears its token.
_LEASED = Prepared(
    sa.select(
        *records.MESSAGE,
        deliveries.c.id.label("delivery"),
        deliveries.c.failures,
        deliveries.c.expires_at,
        alerts.c.previous_id,
        _previous.c.repeats,
    )
    .select_from(deliveries.join(alerts, alerts.c.id == deliveries.c.alert_id))
    .outerjoin(_previous, _previous.c.id == alerts.c.previous_id)
    .where(*_IN_LANE, _STILL_MINE, deliveries.c.due_at == sa.bindparam("until"))
    .order_by(deliveries.c.id)
)
_FINISH_MANY = Prepared(deliveries.update().where(among(deliveries.c.id, "ids"), _STILL_MINE))
_FINISH_ONE = Prepared(
    deliveries.update().where(deliveries.c.id == sa.bindparam("delivery"), _STILL_MINE)
)


class Lease(NamedTuple):
    lane: Lane
    token: str
    until: float


class Result(NamedTuple):
    lease: Lease
    rows: Sequence[Row]
    tried: bool
    error: ChannelError | None


class Outlook:
    """One statement that tells when each lane next has something to send."""

    def __init__(self, runtime: Runtime) -> None:
        self._lanes = list(runtime.part(Lanes).values())
        self._query = Prepared(
            sa.select(*(part for lane in self._lanes for part in self._columns(lane)))
        )

    def read(self, db: sa.Connection) -> dict[Lane, float]:
        (row,) = self._query.rows(db, {})
        return {
            lane: max(due_at, turn_at or 0)
            for lane, due_at, turn_at in zip(self._lanes, row[::2], row[1::2], strict=True)
            if due_at is not None
        }

    @staticmethod
    def _columns(lane: Lane) -> list[sa.ScalarSelect[Any]]:
        mine = deliveries.c.channel == lane.name, deliveries.c.urgent == lane.urgent
        first = sa.select(deliveries.c.due_at).where(PENDING, *mine, _IN_ORDER)
        turn = sa.select(turns.c.retry_at if lane.urgent else turns.c.next_at)
        return [
            first.order_by(deliveries.c.due_at).limit(1).scalar_subquery(),
            turn.where(turns.c.channel == lane.name).scalar_subquery(),
        ]


def take(db: sa.Connection, lane: Lane, most: int, token: str, now: float) -> Lease | None:
    """Lease up to `most` of a lane's due rows. A paced lane gets one row, or a digest's worth."""
    which = {"lane": lane.name, "lane_is_urgent": lane.urgent, "now": now}
    if pace := lane.channel.pace:
        if not _postpone(
            db, lane.name, 0, now + pace, only_if_free_at=None if lane.urgent else now
        ):
            return None
        if lane.paced:
            enough = int(_DIGEST_PAST / pace) + 1
            crowded = len(_DUE.rows(db, which | {"most": enough})) == enough
            most = LARGEST_DIGEST if crowded and lane.channel.digests else 1
    _LEASE.run(db, which | {"most": most, "token": token, "due_at": now + LEASE})
    return Lease(lane, token, now + LEASE)


def rows_of(db: sa.Connection, lease: Lease) -> Sequence[Row]:
    """Read after the commit, so that other writers do not wait for it."""
    which = {"lane": lease.lane.name, "lane_is_urgent": lease.lane.urgent}
    return _LEASED.rows(db, which | {"lease": lease.token, "until": lease.until})


def record(db: sa.Connection, results: Sequence[Result], now: float, replica: str) -> bool:
    """Note each result, unless its lease has passed to another. Returns whether any is final."""
    finished: dict[tuple[str, str], list[int]] = {}
    returned: dict[str, list[int]] = {}
    for lease, rows, tried, error in results:
        ids = [row.delivery for row in rows]
        if not tried:
            returned.setdefault(lease.token, []).extend(ids)
        elif not error:
            state = "digested" if len(rows) > 1 else "delivered"
            finished.setdefault((lease.token, state), []).extend(ids)
    for (token, state), ids in finished.items():
        done = {"state": state, "finished_at": now, "replica": replica, "token": None}
        _FINISH_MANY.run(db, {"ids": listed(ids), "lease": token, **done})
    for token, ids in returned.items():
        _FINISH_MANY.run(db, {"ids": listed(ids), "lease": token, "token": None, "due_at": now})
    failures = [result for result in results if result.error]
    return bool(failures) and _record_failures(db, failures, now, replica)


def close_failed_windows(db: sa.Connection, alert_ids: Sequence[str], now: float) -> None:
    """An alert that has failed on every channel must not hold back its repeats."""
    hopeful = sa.exists().where(
        deliveries.c.alert_id == windows.c.alert_id, deliveries.c.state != "failed"
    )
    keys = sa.select(alerts.c.key).where(alerts.c.id.in_(alert_ids))
    # Two senders that each fail one of the last two channels must see each other's failure.
    db.execute(
        sa.select(windows.c.key)
        .where(windows.c.key.in_(keys))
        .order_by(windows.c.key)
        .with_for_update()
    ).close()
    db.execute(
        windows.update()
        .where(windows.c.key.in_(keys), windows.c.ends_at > now, ~hopeful)
        .values(ends_at=now, closed_at=now, claimed_until=windows.c.ends_at)
    )


def _record_failures(
    db: sa.Connection, results: Sequence[Result], now: float, replica: str
) -> bool:
    changes, tries, failed = [], [], []
    pauses: dict[str, float] = {}
    for (lane, token, _), rows, _, error in results:
        assert error
        words = str(error)[:500]
        # One time for all of a digest's rows, so that they come back together.
        due_at = now + backoff(error, min(row.failures for row in rows) + 1, lane.urgent)
        if error.retry_after:
            pauses[lane.name] = due_at
        for row in rows:
            final = error.final or now >= row.expires_at
            change = {"delivery": row.delivery, "lease": token, "token": None, "due_at": due_at}
            change |= {"failures": row.failures + 1, "error": words, "replica": replica}
            if final:
                failed.append(row.id)
                changes.append(change | {"state": "failed", "finished_at": now, "reported": False})
            else:
                changes.append(change | {"state": "pending", "finished_at": None, "reported": None})
            if row.failures < _ATTEMPTS_KEPT:
                attempt = {"alert_id": row.id, "channel": lane.name, "error": words}
                tries.append(attempt | {"at": now, "replica": replica})
    _FINISH_ONE.run(db, *changes)
    if tries:
        db.execute(attempts.insert(), tries)
    for channel, until in pauses.items():
        _postpone(db, channel, until, until)
    if failed:
        close_failed_windows(db, failed, now)
    return bool(failed)


def _postpone(
    db: sa.Connection,
    channel: str,
    retry_at: float,
    next_at: float,
    only_if_free_at: float | None = None,
) -> bool:
    """Move a channel's turns later, never earlier. Returns False if it was not free."""
    insert = upsert(db.dialect.name, turns).values(
        channel=channel, retry_at=retry_at, next_at=next_at
    )
    later = {
        name: sa.case((turns.c[name] > new, turns.c[name]), else_=new)
        for name, new in (
            ("retry_at", insert.excluded.retry_at),
            ("next_at", insert.excluded.next_at),
        )
    }
    free = None if only_if_free_at is None else turns.c.next_at <= only_if_free_at
    statement = insert.on_conflict_do_update(index_elements=["channel"], set_=later, where=free)
    return bool(db.execute(statement.returning(turns.c.channel)).all())
