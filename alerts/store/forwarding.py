"""Moves what a fallback store accepted into the ledger.

Merging does no harm when it is repeated, and gives the same last word on each key in any order.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from operator import itemgetter
from typing import Any

import sqlalchemy as sa

from alerts.alert import key_of, key_range, kind_of
from alerts.incidents import closed
from alerts.policy import FREED, Claim, Draft, groups_for
from alerts.rounds import rounds
from alerts.store import admission, groups, incidents, last_word, messages, resolution
from alerts.store.export import Bundle
from alerts.store.tables import PENDING_BY_KEY, alerts, deliveries, resolves, windows
from onebeat.ledger.prepared import Prepared, among, listed
from onebeat.ledger.schema import upsert
from onebeat.settings import Settings
from onebeat.severities import LEVELS


def merge(db: sa.Connection, bundle: Bundle, settings: Settings, now: float, replica: str) -> None:
    """Callers wait for the windows that this locks, so it locks only those that it must."""
    known = admission.known_ids(db, [row["id"] for row in bundle.alerts])
    new = {row["id"]: row for row in bundle.alerts if row["id"] not in known}
    resolved = [row for row in bundle.alerts if row["resolved_at"]]
    unheard = {row["key"] for row in bundle.deliveries if row["state"] in ("failed", "cancelled")}
    keys = {row["key"] for row in (*new.values(), *resolved)} | unheard
    keys.update(bundle.resolves, bundle.repeats)
    keys.update(last_word.at_stake(db, {row["key"] for row in bundle.alerts} - keys))
    for key in bundle.resolves:
        if key == key_of(kind := kind_of(key)):  # It ends every alert of the kind with no subject.
            keys.update(resolution.firing_keys(db, kind, subjectless=True))
    # Every key's row is locked, or a resolve that commits meanwhile and this would miss each other.
    untimed = {name: 0.0 for key in keys for name in _covering(key)}
    resolution.note_resolves(db, untimed | bundle.resolves)
    admission.lock_windows(db, sorted(keys))
    resolved_at = _resolved_at(db, keys)
    _FREE_RESOLVED.run(db, *({"own": key, "at": at} for key, at in resolved_at.items()))
    _copy_alerts(db, list(new.values()), resolved_at, settings)
    _MARK_RESOLVED.run(db, *({"own": row["id"], "at": row["resolved_at"]} for row in resolved))
    _copy_deliveries(db, bundle.deliveries)
    resolution.note_repeats(db, bundle.repeats)
    if ended := _ended(db, resolved_at):
        resolution.resolve(db, sorted(ended), now, replica)
        resolution.backdate(db, ended)
    if resolved:
        _STILL_FIRING.run(db, {"keys": listed([row["key"] for row in resolved])})
    last_word.keep_true(db, last_word.at_stake(db, keys), now, replica)
    if unheard:
        resolution.free_unheard(db, sorted(unheard), now)


def _copy_alerts(
    db: sa.Connection,
    rows: Sequence[Mapping[str, Any]],
    resolved_at: Mapping[str, float],
    settings: Settings,
) -> None:
    """Replay each key's alerts and resolves in the order of their times."""
    known = admission.known_ids(db, [row["id"] for row in rows])  # Another merge may have won.
    new = {row["id"]: row for row in sorted(rows, key=_BY_TIME) if row["id"] not in known}
    ends = defaultdict(list, {key: [at] for key, at in resolved_at.items()})
    for row in new.values():
        ends[row["key"]] += [row["resolved_at"]] if row["resolved_at"] else []
    for runs in rounds((_draft(row, settings) for row in new.values()), lambda *_: False):
        firings = [draft for (draft,) in runs if not draft.message.resolved]
        earlier = {
            draft.key: max(times)
            for draft in firings
            if (times := [at for at in ends[draft.key] if at < draft.message.accepted_at])
        }
        _start_afresh(db, earlier)
        admission.accept(db, firings)
        resolved = [new[draft.message.id] for (draft,) in runs if draft.message.resolved]
        here = admission.lock_windows(db, [row["key"] for row in resolved])
        ids = {key: window.incident_id for key, window in here.items()}
        _ADD_ALERTS.run(db, *({**row, "incident_id": ids.get(row["key"])} for row in resolved))


def _start_afresh(db: sa.Connection, resolved_at: Mapping[str, float]) -> None:
    """These keys fire again after a resolve, so their earlier windows and incidents are over."""
    _FREE_RESOLVED.run(db, *({"own": key, "at": at} for key, at in resolved_at.items()))
    over = [
        closed(each, "resolved", resolved_at[key])
        for key, each in incidents.latest(db, resolved_at).items()
        if each.ending is None and each.opened_at < resolved_at[key]
    ]
    incidents.save(db, over)
    groups.wake(db, [each.id for each in over])


def _draft(row: Mapping[str, Any], settings: Settings) -> Draft:
    message = messages.read([row[column.name] for column in messages.COLUMNS])
    level, window = LEVELS[message.severity], row["ends_at"] - row["accepted_at"]
    draft = Draft(message, level, window, row["repeats"] + 1, (), row["replica"], Claim.WAIVED)
    return draft._replace(reason="ledger_down", groups=groups_for(message, settings, alone=True))


def _copy_deliveries(db: sa.Connection, rows: Sequence[Mapping[str, Any]]) -> None:
    latest = {(row["alert_id"], row["channel"]): row for row in rows}
    copies = [{k: v for k, v in row.items() if k != "id"} for row in latest.values()]
    _COPY_DELIVERIES.run(db, *(copy | {"token": None} for copy in copies))


def _add_or_finish(dialect: str) -> Any:
    """A delivery that the ledger has already takes its copy's end, if that is news."""
    insert = upsert(dialect, deliveries).inline()
    ours, copy = deliveries.c, insert.excluded
    was_sent, copy_was_sent = (c.state.in_(["delivered", "digested"]) for c in (ours, copy))
    # What the ledger has cancelled, or has sent too, may have gone from the other store since.
    went_later = copy_was_sent & (~was_sent | (copy.finished_at > ours.finished_at))
    ending = "state", "finished_at", "replica", "error", "failures", "reported", "failing_since"
    return insert.on_conflict_do_update(
        index_elements=["alert_id", "channel"],
        set_={name: copy[name] for name in (*ending, "token", "began_at")},
        where=(PENDING_BY_KEY & copy.finished_at.is_not(None)) | went_later,
    )


def _covering(key: str) -> list[str]:
    """The keys whose resolve ends `key`."""
    first, last = key_range(kind_of(key), subjectless=True)
    return [key, first] if first < key < last else [key]


def _resolved_at(db: sa.Connection, keys: Collection[str]) -> dict[str, float]:
    """When each key that has been resolved last was."""
    covering = {key: _covering(key) for key in sorted(keys)}
    names = [name for names in covering.values() for name in names]
    times = dict(_RESOLVES.rows(db, {"keys": listed(names)})) if names else {}
    latest = {key: max(times.get(name, 0) for name in names) for key, names in covering.items()}
    return {key: at for key, at in latest.items() if at}


def _ended(db: sa.Connection, resolved_at: Mapping[str, float]) -> dict[str, float]:
    """The keys that are yet to be closed for a resolve that followed their last raise, and when."""
    rows = _LAST_RAISED.rows(db, {"keys": listed(list(resolved_at))}) if resolved_at else []
    return {
        key: resolved_at[key]
        for key, accepted_at, repeated_at in rows
        if resolved_at[key] > max(accepted_at or 0, repeated_at or 0)
    }


_BY_TIME = itemgetter("accepted_at")
_at, _own = sa.bindparam("at", type_=sa.Double), sa.bindparam("own", type_=sa.Text)
_ADD_ALERTS, _COPY_DELIVERIES = Prepared(alerts.insert()), Prepared(_add_or_finish)
_RESOLVES = Prepared(resolves.select().where(among(resolves.c.key, "keys"), resolves.c.at > 0))
_MARK_RESOLVED = Prepared(
    alerts.update()
    .where(alerts.c.id == _own, alerts.c.resolved_at.is_(None))
    .values(resolved_at=_at)
)
# A key that still fires must keep an unresolved alert, or its next resolve would tell nobody.
_STILL_FIRING = Prepared(
    alerts.update()
    .where(
        alerts.c.id.in_(
            sa.select(windows.c.alert_id).where(among(windows.c.key, "keys"), windows.c.firing)
        ),
        alerts.c.resolved_at.is_not(None),
    )
    .values(resolved_at=sa.null())
)
# A window from before a resolve holds nothing, even if a later alert keeps its key firing.
_FREE_RESOLVED = Prepared(
    windows.update()
    .where(windows.c.key == _own, windows.c.firing, windows.c.opened_at < _at)
    .values(level=FREED)
)
# An alert that was reopened bears the time at which Onebeat sent it again, when nobody raised it.
_raised_at = sa.case((alerts.c.reason != "reopened", alerts.c.accepted_at))
_LAST_RAISED = Prepared(
    sa.select(windows.c.key, sa.func.max(_raised_at), windows.c.repeated_at)
    .join_from(windows, alerts, alerts.c.key == windows.c.key)
    .where(among(windows.c.key, "keys"), ~alerts.c.is_resolve, alerts.c.event == "firing")
    .group_by(windows.c.key)
    .having((sa.func.count() > sa.func.count(alerts.c.resolved_at)) | windows.c.firing)
)
