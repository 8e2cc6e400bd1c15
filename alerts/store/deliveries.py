"""A delivery's life: leased to a dispatcher, then delivered, put off, failed or cancelled."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from alerts.policy import PendingDelivery
from alerts.store import news, queues, resolution
from alerts.store.tables import PENDING_BY_KEY, alerts, attempts, deliveries
from onebeat.ledger.prepared import Prepared, among, listed

LEASE = 10.0
_ATTEMPTS_KEPT = 50


class Failure(NamedTuple):
    error: str
    final: bool
    progress: str
    pauses_channel: bool


class Lease(NamedTuple):
    token: str
    taken_at: float


class Receipt(NamedTuple):
    """A delivery arrived between these times."""

    began_at: float
    finished_at: float


class Result(NamedTuple):
    """What became of one request to a channel."""

    channel: str
    lease: Lease
    batch: Sequence[PendingDelivery]
    retry_in: float = 0
    failure: Failure | None = None
    """With neither this nor a receipt, it was given back without an attempt."""
    receipt: Receipt | None = None
    """Set if the channel has it."""
    was_sent_elsewhere: bool = False

    @property
    def is_final_failure(self) -> bool:
        return bool(self.failure and self.failure.final)


def lease(db: sa.Connection, ids: Sequence[int], lease: Lease) -> set[int]:
    """Lease those of `ids` that are still due. Dispatchers skip one another's rows."""
    token, now = lease
    taken = {"token": token, "began_at": now, "due_at": now + LEASE}
    return {row.id for row in _LEASE.rows(db, {"ids": listed(ids), "now": now, **taken})}


def renew(db: sa.Connection, token: str, ids: Sequence[int], now: float) -> None:
    _RENEW.run(db, {"ids": listed(ids), "lease": token, "due_at": now + LEASE})


def record(db: sa.Connection, results: Sequence[Result], now: float, replica: str) -> None:
    """Note each result, unless its lease has passed to another dispatcher."""
    sent: dict[tuple[Any, ...], list[tuple[int, Receipt]]] = defaultdict(list)
    for result in results:
        token, ids = result.lease.token, [each.id for each in result.batch]
        if result.failure:
            _record_failure(db, result, result.failure, now, replica)
        elif receipt := result.receipt:
            # Requests that went at about the same time share one UPDATE.
            when = [round(at, 1) for at in receipt]
            is_digest = len(ids) > 1 and result.batch[0].message.severity != "P0"
            for id_ in ids:
                state = "digested" if is_digest or id_ != ids[0] else "delivered"
                sent[token, state, *when].append((id_, receipt))
        else:
            again = {"token": None, "due_at": now + result.retry_in}
            _GIVE_BACK.run(db, {"ids": listed(ids), "lease": token, **again})
    for (token, state, *_), alike in sent.items():
        began, finished = zip(*(receipt for _, receipt in alike), strict=True)
        done = {"state": state, "began_at": min(began), "finished_at": max(finished)}
        mine = {"ids": listed([id_ for id_, _ in alike]), "lease": token}
        _FINISH.run(db, mine | done | {"replica": replica})
    failed = [each for result in results if result.is_final_failure for each in result.batch]
    if failed:
        resolution.free_unheard(db, [each.message.key for each in failed], now)


def cancel(db: sa.Connection, ids: Sequence[int], why: str, now: float) -> list[int]:
    """Cancel those of `ids` that wait and are not leased, and the resolves left with no alert."""
    is_free = deliveries.c.token.is_(None) | (deliveries.c.due_at <= now)
    end = deliveries.update().where(is_free, PENDING_BY_KEY)
    end = end.values(state="cancelled", error=why, finished_at=now, failing_since=None)
    chosen = end.where(among(deliveries.c.id, "ids")).returning(*deliveries.c["id", "key"])
    rows = db.execute(chosen, {"ids": listed(ids)}).all()
    if keys := sorted({row.key for row in rows}):
        db.execute(end.where(among(deliveries.c.key, "keys"), _IS_NEEDLESS), {"keys": listed(keys)})
    return [row.id for row in rows]


def is_wanted(db: sa.Connection, delivery_id: int) -> bool:
    query = sa.select(deliveries.c.state).where(deliveries.c.id == delivery_id)
    return bool(db.scalar(query) == "pending")


def undelivered(db: sa.Connection, alert_ids: Iterable[str]) -> dict[str, str]:
    """Of these alerts, those that some channel has not taken, each with the reason."""
    query = sa.select(*deliveries.c["alert_id", "channel", "error"]).where(
        among(deliveries.c.alert_id, "ids"), deliveries.c.state.in_(["pending", "failed"])
    )
    rows = db.execute(query, {"ids": listed(list(alert_ids))})
    return {row.alert_id: f"{row.channel}: {row.error or 'no answer yet'}" for row in rows}


def _record_failure(
    db: sa.Connection, result: Result, failure: Failure, now: float, replica: str
) -> None:
    # One time for the whole batch, so that it comes back together.
    due_at = now + result.retry_in
    change = {
        "ids": listed([each.id for each in result.batch]),
        "lease": result.lease.token,
        "now": now,
    }
    change |= {"error": failure.error, "progress": failure.progress, "replica": replica}
    (_FAIL if failure.final else _PUT_OFF).run(db, change | {"due_at": due_at})
    attempt = {"channel": result.channel, "error": failure.error, "at": now, "replica": replica}
    kept = (each for each in result.batch if each.failures < _ATTEMPTS_KEPT)
    _ADD_ATTEMPTS.run(db, *(attempt | {"alert_id": each.message.id} for each in kept))
    if failure.pauses_channel:
        queues.pause(db, result.channel, due_at)


_now = sa.bindparam("now", type_=sa.Double)
# A materialised CTE, because PostgreSQL may run a subquery, and so its locking, more than once.
_free = (
    sa.select(deliveries.c.id)
    .where(among(deliveries.c.id, "ids"), deliveries.c.due_at <= _now)
    .where(deliveries.c.state.concat("") == "pending")  # So that the ids choose the index.
    .with_for_update(skip_locked=True)
    .cte("free")
    .prefix_with("MATERIALIZED", dialect="postgresql")
)
_LEASE = Prepared(
    deliveries.update().where(deliveries.c.id.in_(sa.select(_free.c.id))).returning(deliveries.c.id)
)
_mine = deliveries.update().where(
    among(deliveries.c.id, "ids"), deliveries.c.token == sa.bindparam("lease")
)
_still_wanted = _mine.where(deliveries.c.state != "cancelled")
_failed = _still_wanted.values(token=sa.null(), failures=deliveries.c.failures + 1)
_RENEW, _GIVE_BACK = Prepared(_still_wanted), Prepared(_mine)
_FINISH = Prepared(_mine.values(token=sa.null(), failing_since=sa.null()))
_PUT_OFF = Prepared(
    _failed.values(failing_since=sa.func.coalesce(deliveries.c.failing_since, _now))
)
_FAIL = Prepared(
    _failed.values(state="failed", finished_at=_now, reported=sa.false(), failing_since=sa.null())
)
_ADD_ATTEMPTS = Prepared(attempts.insert().inline())

_resolve, _firing = alerts.alias("resolve"), alerts.alias("firing")
_told = deliveries.alias("told")
_IS_NEEDLESS = deliveries.c.is_resolve & ~sa.exists().where(
    _resolve.c.id == deliveries.c.alert_id,
    _firing.c.key == _resolve.c.key,
    _firing.c.resolved_at == _resolve.c.accepted_at,
    _told.c.alert_id == _firing.c.id,
    _told.c.channel == deliveries.c.channel,
    news.may_arrive(_told),
)
