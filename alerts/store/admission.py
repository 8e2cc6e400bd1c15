"""The transaction that accepts alerts: it opens windows and incidents, and queues deliveries."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import sqlalchemy as sa

from alerts import incidents as rules
from alerts import policy
from alerts.alert import P0, Outcome
from alerts.incidents import Incident
from alerts.policy import Decision, Draft, Window
from alerts.store import groups, heartbeats, incidents, messages, silences
from alerts.store.messages import Outgoing
from alerts.store.tables import PENDING_BY_KEY, alerts, deliveries, resolves, windows
from alerts.verdicts import Verdict
from onebeat.errors import Unavailable
from onebeat.ledger import DEADLINE, Ledger
from onebeat.ledger.drivers import Work
from onebeat.ledger.prepared import Prepared, among, listed

T = TypeVar("T")
_MOST_RACES = 20


class _Accepted(NamedTuple):
    draft: Draft
    window: Window
    incident: Incident
    outgoing: Outgoing


def accept(db: sa.Connection, drafts: Sequence[Draft]) -> dict[str, Verdict]:
    """The verdict for each key. No two drafts may have the same one.

    Raises IntegrityError if another transaction has just accepted the first alert of a key.
    """
    drafts = sorted(drafts, key=lambda draft: draft.key)
    before = lock_windows(db, [draft.key for draft in drafts])
    latest = incidents.latest(db, [key for key, window in before.items() if window.incident_id])
    seen = known_ids(db, [draft.message.id for draft in drafts if draft.has_own_id])
    verdicts, accepted, held, repeats = {}, [], [], {}
    for draft in drafts:
        message, window, incident = draft.message, before.get(draft.key), latest.get(draft.key)
        if draft.is_heartbeat:
            verdict = Verdict(Outcome("accepted", None, "it is a heartbeat, which is never sent"))
        elif message.id in seen:
            verdict = Verdict(Outcome("duplicate", message.id))
        elif silence := draft.silence:
            verdict = Verdict(Outcome("silenced", silence.id, silence.reason))
            held.append(silences.Held(message, silence.id, draft.times, not draft.is_standing))
        elif (decision := policy.decide(draft, window, incident)).reason:
            accepted.append(each := _accepted(draft, decision, window, incident))
            verdict = Verdict(Outcome("accepted", message.id), each.window)
            seen.add(message.id)
        else:
            assert window
            verdict = _duplicate(draft, decision, window, incident)
            repeats[window.alert_id] = draft.times
        verdicts[draft.key] = verdict

    now = drafts[0].message.accepted_at if drafts else 0
    _save_windows(db, before, [verdict.window for verdict in verdicts.values() if verdict.window])
    _save_accepted(db, accepted, now)
    incidents.add_repeats(db, repeats, now)
    silences.note_held(db, held, now)
    heartbeats.note(db, [draft for draft in drafts if draft.is_heartbeat])
    return verdicts


def write(store: Ledger, work: Work[T], timeout: float = DEADLINE) -> T:
    """Commit `work`, which calls `accept`. If it loses a race for a new key, it is run again."""
    for _ in range(_MOST_RACES):
        with contextlib.suppress(sa.exc.IntegrityError):
            return store.write(work, timeout)
    raise Unavailable("The ledger is unavailable: other writers kept winning the same keys")


def recall(db: sa.Connection, remembered: Sequence[Window]) -> None:
    """Give a fallback store these windows of the ledger's, unless it has later news of a key."""
    keys = [window.key for window in remembered]
    known = {row.key for row in _RESOLVED.rows(db, {"keys": listed(keys)})}
    known.update(lock_windows(db, keys))
    bare = (each._replace(incident_id=None, firing=True) for each in remembered)
    _ADD_WINDOWS.run(db, *(each._asdict() for each in bare if each.key not in known))


def lock_windows(db: sa.Connection, keys: Sequence[str]) -> dict[str, Window]:
    """Whoever has locked a key's window owns the key until they commit."""
    rows = _LOCK.rows(db, {"keys": listed(keys)}) if keys else []
    return {row[0]: Window._make(row) for row in rows}


def known_ids(db: sa.Connection, ids: Sequence[str]) -> set[str]:
    return {row.id for row in _KNOWN.rows(db, {"ids": listed(ids)})} if ids else set()


def _accepted(
    draft: Draft, decision: Decision, window: Window | None, latest: Incident | None
) -> _Accepted:
    assert decision.reason
    message, now = draft.message, draft.message.accepted_at
    incident = rules.raised(latest, message, draft.window, draft.times, draft.flap_window)
    if draft.source:
        incident = rules.reported(incident, draft.source, now)
    if incident.opened_at != now or incident.is_flapping:
        note = "flapping" if incident.is_flapping else ""
        message = replace(message, started_at=incident.opened_at, note=note)
    # A resolve has already told of the repeats of the window that it ended.
    previous_id = window.alert_id if window and window.firing and decision.opens_window else None
    if window is None or decision.opens_window:
        opened = draft.key, draft.level, message.id, now + draft.window, now
        window = Window(*opened, True, None, incident.id, window.repeated_at if window else None)
    if decision.reason == "redis_down":
        window = window._replace(failed_open_id=window.alert_id)
    facts = draft.window, previous_id, draft.times - 1, incident.id
    outgoing = Outgoing(message, draft.channels, decision.reason, draft.replica, *facts)
    return _Accepted(draft, window._replace(incident_id=incident.id), incident, outgoing)


def _duplicate(
    draft: Draft, decision: Decision, window: Window, latest: Incident | None
) -> Verdict:
    window = window._replace(repeated_at=draft.message.accepted_at)
    if not (latest and decision.opens_window):
        return Verdict(Outcome("duplicate", window.alert_id), window)
    ends_at = min(draft.message.accepted_at + draft.window, latest.acked_until)
    outcome = Outcome("duplicate", window.alert_id, f"{latest.acked_by} has acknowledged it")
    return Verdict(outcome, window._replace(ends_at=ends_at, level=latest.level))


def _save_accepted(db: sa.Connection, accepted: Sequence[_Accepted], now: float) -> None:
    joining = [(group, e.incident, e.draft.message) for e in accepted for group in e.draft.groups]
    taken, new, changed = groups.join(db, joining, now), list[Incident](), list[Incident]()
    for each in accepted:
        incident = each.incident
        if incident.id in taken and not incident.is_acknowledged(now):
            by, until = taken[incident.id]
            incident = rules.acknowledged(incident, by, now)._replace(acked_until=until)
        (new if incident.id == each.draft.message.id else changed).append(incident)
    incidents.save(db, changed, new)
    if p0_keys := [each.draft.key for each in accepted if each.draft.level == P0]:
        _HURRY.run(db, {"keys": listed(p0_keys)})
    messages.enqueue(db, [each.outgoing for each in accepted])


def _save_windows(
    db: sa.Connection, before: Mapping[str, Window], after: Collection[Window]
) -> None:
    _ADD_WINDOWS.run(db, *(window._asdict() for window in after if window.key not in before))
    changed = [window for window in after if before.get(window.key, window) != window]
    _SAVE_WINDOWS.run(
        db, *(w._asdict() | {"own": w.key, "firing": bool(w.firing)} for w in changed)
    )


# In key order, so that two batches cannot deadlock.
_LOCK = Prepared(
    sa.select(*windows.c[Window._fields])
    .where(among(windows.c.key, "keys"))
    .order_by(windows.c.key)
    .with_for_update()
)
_KNOWN = Prepared(sa.select(alerts.c.id).where(among(alerts.c.id, "ids")))
_RESOLVED = Prepared(sa.select(resolves.c.key).where(among(resolves.c.key, "keys")))
_ADD_WINDOWS = Prepared(windows.insert())
_SAVE_WINDOWS = Prepared(windows.update().where(windows.c.key == sa.bindparam("own")))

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
