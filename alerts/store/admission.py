"""The transaction that accepts alerts: it opens their windows and queues their deliveries."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeVar

import sqlalchemy as sa

from alerts import policy
from alerts.alert import P0, Outcome
from alerts.policy import Decision, Draft, Window
from alerts.store import messages, silences
from alerts.store.messages import Outgoing
from alerts.store.tables import PENDING_BY_KEY, alerts, deliveries, windows
from onebeat.errors import Unavailable
from onebeat.ledger import DEADLINE, Ledger
from onebeat.ledger.drivers import Work
from onebeat.ledger.prepared import Prepared, among, listed

T = TypeVar("T")
_MOST_RACES = 20


class Verdict(NamedTuple):
    outcome: Outcome
    window: Window | None = None
    """The open window, for Redis to hold repeats against."""


def accept(db: sa.Connection, drafts: Sequence[Draft]) -> dict[str, Verdict]:
    """The verdict for each key. No two drafts may have the same one.

    Raises IntegrityError if another transaction has just accepted the first alert of a key.
    """
    drafts = sorted(drafts, key=lambda draft: draft.key)
    latest = lock_windows(db, [draft.key for draft in drafts])
    seen = known_ids(db, [draft.message.id for draft in drafts if draft.has_own_id])
    verdicts, accepted, held, repeats = {}, [], [], {}
    for draft in drafts:
        message, window = draft.message, latest.get(draft.key)
        if message.id in seen:
            verdict = Verdict(Outcome("duplicate", message.id))
        elif silence := draft.silence:
            verdict = Verdict(Outcome("silenced", silence.id, silence.reason))
            held.append((message, silence.id, draft.times))
        elif decision := policy.decide(draft, window):
            verdict = Verdict(Outcome("accepted", message.id), _after(window, draft, decision))
            accepted.append((draft, decision))
            seen.add(message.id)
        else:
            assert window
            verdict = Verdict(Outcome("duplicate", window.alert_id), window)
            repeats[window.alert_id] = draft.times
        verdicts[message.key] = verdict

    _save_windows(db, latest, [verdict.window for verdict in verdicts.values() if verdict.window])
    if p0_keys := [draft.key for draft, _ in accepted if draft.level == P0]:
        _HURRY.run(db, {"keys": listed(p0_keys)})
    messages.enqueue(db, [_outgoing(d, why, latest.get(d.key)) for d, why in accepted])
    add_repeats(db, repeats)
    if held:
        silences.note_held(db, held, drafts[0].message.accepted_at)
    return verdicts


def write(store: Ledger, work: Work[T], timeout: float = DEADLINE) -> T:
    """Commit `work`, which calls `accept`. If it loses a race for a new key, it is run again."""
    for _ in range(_MOST_RACES):
        with contextlib.suppress(sa.exc.IntegrityError):
            return store.write(work, timeout)
    raise Unavailable("The ledger is unavailable: other writers kept winning the same keys")


def lock_windows(db: sa.Connection, keys: Sequence[str]) -> dict[str, Window]:
    """Whoever has locked a key's window owns the key until they commit."""
    return {row[0]: Window._make(row) for row in _LOCK.rows(db, {"keys": listed(keys)})}


def known_ids(db: sa.Connection, ids: Sequence[str]) -> set[str]:
    return {row.id for row in _KNOWN.rows(db, {"ids": listed(ids)})} if ids else set()


def add_repeats(db: sa.Connection, counts: Mapping[str, int]) -> None:
    """Count so many more repeats of each alert id."""
    _ADD_REPEATS.run(db, *({"alert": id_, "more": n} for id_, n in sorted(counts.items())))


def _after(window: Window | None, draft: Draft, decision: Decision) -> Window:
    message, now = draft.message, draft.message.accepted_at
    if window is None or decision.opens_window:
        window = Window(message.key, draft.level, message.id, now + draft.window, now, True, None)
    if decision.reason == "redis_down":
        window = window._replace(failed_open_id=window.alert_id)
    return window


def _save_windows(
    db: sa.Connection, before: Mapping[str, Window], after: Collection[Window]
) -> None:
    _ADD_WINDOWS.run(db, *(window._asdict() for window in after if window.key not in before))
    changed = [window for window in after if before.get(window.key, window) != window]
    _SAVE_WINDOWS.run(
        db, *(w._asdict() | {"own": w.key, "firing": bool(w.firing)} for w in changed)
    )


def _outgoing(draft: Draft, decision: Decision, window: Window | None) -> Outgoing:
    previous_id = window.alert_id if window and decision.opens_window else None
    return Outgoing(
        draft.message,
        draft.channels,
        decision.reason,
        draft.replica,
        draft.window,
        previous_id,
        draft.times - 1,
    )


# In key order, so that two batches cannot deadlock.
_LOCK = Prepared(
    sa.select(*windows.c[Window._fields])
    .where(among(windows.c.key, "keys"))
    .order_by(windows.c.key)
    .with_for_update()
)
_KNOWN = Prepared(sa.select(alerts.c.id).where(among(alerts.c.id, "ids")))
_ADD_WINDOWS = Prepared(windows.insert())
_SAVE_WINDOWS = Prepared(windows.update().where(windows.c.key == sa.bindparam("own")))
_ADD_REPEATS = Prepared(
    alerts.update()
    .where(alerts.c.id == sa.bindparam("alert"))
    .values(repeats=alerts.c.repeats + sa.bindparam("more"))
)

# A P0 cannot overtake a resolve of its key, which would end it. So the resolve becomes urgent too.
_resolving = sa.select(deliveries.c.key).where(
    PENDING_BY_KEY, deliveries.c.is_resolve, among(deliveries.c.key, "keys")
)
_HURRY = Prepared(
    deliveries.update()
    .where(PENDING_BY_KEY, deliveries.c.key.in_(_resolving.correlate(None)))
    .values(
        urgent=True, due_at=sa.case((deliveries.c.token.is_(None), 0), else_=deliveries.c.due_at)
    )
)
