"""Resolving alerts: closing their windows, and telling the channels that got them."""

import contextlib
import itertools
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

import sqlalchemy as sa

from alerts import records, stale_claims, text
from alerts.admission import BATCH, LEDGER_DEADLINE
from alerts.alert import Outcome, key_of, key_range
from alerts.delivery import spool
from alerts.delivery.wakeup import Dispatcher
from alerts.memory import Memory
from alerts.message import Message
from alerts.tables import alerts, deliveries, windows
from onebeat import runtime as process
from onebeat.batches import batched
from onebeat.claims import Claims
from onebeat.errors import Unavailable
from onebeat.runtime import Runtime

log = logging.getLogger(__name__)

_NOTHING = Outcome("duplicate", None, "nothing is firing")


def resolve(kind: str, subject: object) -> Outcome:
    if subject is not None and str(subject):
        return resolve_keys([key_of(kind, subject)])[0]
    try:
        outcomes = resolve_keys(firing_keys(kind, subjectless=True))
    except Unavailable as error:
        return _failed(kind, error)
    return next((outcome for outcome in outcomes if outcome is not _NOTHING), _NOTHING)


def firing_keys(kind: str, subjectless: bool = False) -> list[str]:
    """The keys of a kind that were raised and not resolved since. May raise `Unavailable`."""
    first, last = key_range(kind, subjectless)
    query = sa.select(windows.c.key).where(
        windows.c.key >= first, windows.c.key < last, windows.c.firing
    )
    return process.current().ledger.read(lambda db: list(db.scalars(query)))


def resolve_keys(keys: Iterable[str]) -> list[Outcome]:
    """Resolve each key. Takes bounded time for each batch, and raises only for bad settings."""
    runtime, outcomes = process.current(), []
    for batch in batched(keys, BATCH):
        at = runtime.redis.fresh_now()
        try:
            sent = close(runtime, batch, at)
            outcomes += [
                Outcome("accepted", sent[key]) if key in sent else _NOTHING for key in batch
            ]
        except Unavailable:
            outcomes += [_postponed(runtime, batch, at)] * len(batch)
    return outcomes


def close(runtime: Runtime, keys: Sequence[str], at: float, late: bool = False) -> dict[str, str]:
    """Resolve `keys` as of `at`, in the ledger and then in Redis. Returns the resolves' ids."""
    for key in keys:
        runtime.part(Memory).forget(key)
    closed, sent = runtime.ledger.write(
        lambda db: _close(db, keys, at, late, runtime.replica), LEDGER_DEADLINE
    )
    if sent:
        runtime.part(Dispatcher).wake()
    if closed:
        with contextlib.suppress(Unavailable):  # The sweep frees them later.
            stale_claims.free(runtime, closed)
    return sent


def send_postponed(runtime: Runtime) -> None:
    """Resolve what waited for the ledger, unless it has been raised again: that would be untrue."""
    for keys, at in spool.kept_resolves(runtime):
        claims = zip(keys, Claims(runtime.redis, "alert").peek(keys), strict=True)
        quiet = [key for key, claim in claims if not (claim.holder or claim.owner)]
        close(runtime, quiet, at, late=True)


def _close(
    db: sa.Connection, keys: Sequence[str], at: float, late: bool, replica: str
) -> tuple[list[str], dict[str, str]]:
    closing = windows.update().where(
        windows.c.key.in_(keys), windows.c.firing | windows.c.closed_at.is_not(None)
    )
    if late:  # It must not end what was raised after it.
        closing = closing.where(
            ~sa.exists().where(alerts.c.key == windows.c.key, alerts.c.accepted_at > at)
        )
    still_open = windows.c.ends_at > at
    closing = closing.values(
        firing=False,
        closed_at=at,
        ends_at=sa.case((still_open, at), else_=windows.c.ends_at),
        claimed_until=sa.case((still_open, windows.c.ends_at), else_=windows.c.claimed_until),
    )
    closed = list(db.scalars(closing.returning(windows.c.key)))
    if not closed:
        return [], {}
    unresolved = alerts.c.key.in_(closed), alerts.c.resolved_at.is_(None), ~alerts.c.is_resolve
    told = db.execute(
        sa.select(*records.MESSAGE, deliveries.c.channel)
        .join(deliveries, deliveries.c.alert_id == alerts.c.id)
        .where(*unresolved, deliveries.c.state != "failed")
        .order_by(alerts.c.key, deliveries.c.id)
    ).all()
    db.execute(alerts.update().where(*unresolved).values(resolved_at=at))

    rows, queued = [], []
    for _, group in itertools.groupby(told, lambda row: row.key):
        firings = list(group)
        last = records.message_of(firings[-1])
        message = _resolve_of(last, [row.id for row in firings if row.severity == "P0"], at)
        rows.append(records.alert_row(message, at, last.id, "resolve", replica, repeats=0))
        channels = dict.fromkeys(row.channel for row in firings)
        queued += [records.delivery_row(message, channel, at) for channel in channels]
    records.ADD_ALERTS.run(db, *rows)
    records.ADD_DELIVERIES.run(db, *queued)
    return closed, {row["key"]: row["id"] for row in rows}


def _resolve_of(firing: Message, p0_ids: list[str], at: float) -> Message:
    closes = tuple(dict.fromkeys(p0_ids))
    return replace(firing, id=text.new_id(at), accepted_at=at, resolved=True, closes=closes)


def _postponed(runtime: Runtime, keys: Sequence[str], at: float) -> Outcome:
    """Only the ledger knows who got the alert, and whether it is still on its way to them."""
    try:
        Claims(runtime.redis, "alert").void(keys)
        spool.keep_resolve(runtime, keys, at)
    except Unavailable as error:
        return _failed(", ".join(keys), error)
    return Outcome("accepted", None, "it will be sent when the ledger is back")


def _failed(what: str, error: Unavailable) -> Outcome:
    log.error("Could not resolve %s: the ledger is down (%s)", what, error)
    return Outcome("failed", None, f"the ledger is down ({error})")
