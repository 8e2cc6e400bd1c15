"""Windows that end early: by a resolve, or because their alert can reach nobody."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from alerts.alert import key_range
from alerts.incidents import TOLD, Ending, Incident, closed
from alerts.message import Message
from alerts.policy import FREED
from alerts.store import admission, groups, incidents, messages, news, silences, tables
from alerts.store.tables import alerts, deliveries, resolves, windows
from onebeat.ledger.prepared import Prepared, among, listed
from onebeat.ledger.schema import upsert

_OF_KEYS = among(windows.c.key, "keys")


class Stale(NamedTuple):
    """A window that ended early, and may still be held in Redis."""

    alert: Message
    length: float
    closed_at: float
    resolved_at: float
    """Its key's last resolve, which may be later still. 0 if there was none."""
    repeated_at: float


def firing_keys(db: sa.Connection, kind: str, subjectless: bool = False) -> list[str]:
    """The keys of a kind that were raised and not resolved since."""
    first, last = key_range(kind, subjectless)
    mine = windows.c.key >= first, windows.c.key < last, windows.c.firing
    return list(db.scalars(sa.select(windows.c.key).where(*mine)))


def resolve(
    db: sa.Connection,
    keys: Sequence[str],
    at: float,
    replica: str,
    ending: Ending = "resolved",
    note: str = "",
) -> dict[str, str]:
    """Close the windows and incidents of `keys`, and tell their channels. Returns resolves' ids."""
    silences.note_resolved(db, keys)
    if not admission.lock_windows(db, keys):
        return {}
    latest = incidents.latest(db, keys)
    if others := _superseded_by(db, latest, at):
        keys, latest = [*keys, *others], latest | incidents.latest(db, others)
    _CLOSE.run(db, {"keys": listed(keys), "at": at})
    unresolved = [each for each in latest.values() if each.ending not in TOLD]
    incidents.save(db, [closed(each, ending, at)._replace(family=None) for each in unresolved])
    groups.wake(db, [each.id for each in unresolved])
    return news.tell_resolved(db, keys, at, replica, note)


def backdate(db: sa.Connection, times: Mapping[str, float]) -> None:
    """These windows really ended earlier, and their claims may have turned repeats away since."""
    _BACKDATE.run(db, *({"own": key, "at": at} for key, at in sorted(times.items())))


def note_repeats(db: sa.Connection, times: Mapping[str, float]) -> None:
    """These keys were repeated. A window that has closed becomes stale, to be looked at again."""
    _NOTE_REPEATS.run(db, *({"own": key, "at": at} for key, at in sorted(times.items())))


def _superseded_by(db: sa.Connection, latest: Mapping[str, Incident], now: float) -> list[str]:
    """The other severities of these alerts, whose resolves waited for the last one to end."""
    if not (families := [i.family for i in latest.values() if i.family]):
        return []
    query = sa.select(*incidents.COLUMNS).where(among(tables.incidents.c.family, "families"))
    rows = db.execute(query, {"families": listed(families)})
    others = [each for each in map(Incident._make, rows) if each.key not in latest]
    firing = {each.family for each in others if each.is_open(now)}
    return sorted({i.key for i in others if i.ending == "superseded" and i.family not in firing})


def note_resolves(db: sa.Connection, times: Mapping[str, float]) -> None:
    """Remember when each key was resolved, even one of which this store has no alert yet."""
    _NOTE_RESOLVES.run(db, *({"key": key, "at": at} for key, at in sorted(times.items())))


def free_unheard(db: sa.Connection, keys: Sequence[str], now: float) -> None:
    """Free each window whose alert was failed or cancelled on every channel."""
    # Two dispatchers that each end one of the last two deliveries must see each other's work.
    admission.lock_windows(db, keys)
    its = deliveries.c.alert_id == windows.c.alert_id
    hopeful = sa.exists().where(its, deliveries.c.state.not_in(["failed", "cancelled"]))
    unheard = _OF_KEYS, windows.c.firing, sa.exists().where(its), ~hopeful
    free = windows.update().where(*unheard).values(level=FREED).returning(windows.c.key)
    end_windows(db, db.scalars(free, {"keys": listed(keys)}).all(), now)


def told_only(db: sa.Connection, channel: str, now: float) -> Sequence[str]:
    """The keys whose open window has an alert that went to `channel` and to no other."""
    its = sa.exists().where(deliveries.c.alert_id == windows.c.alert_id)
    here, elsewhere = (
        its.where(c) for c in (deliveries.c.channel == channel, deliveries.c.channel != channel)
    )
    return db.scalars(
        sa.select(windows.c.key).where(windows.c.ends_at > now, here, ~elsewhere)
    ).all()


def end_windows(db: sa.Connection, keys: Sequence[str], now: float) -> None:
    """Let the next alert of each key through. Nothing is resolved."""
    end = windows.update().where(_OF_KEYS, windows.c.ends_at > now)
    end = end.values(ends_at=now, closed_at=now, claimed_until=windows.c.ends_at)
    db.execute(end, {"keys": listed(keys)})


def stale_claims(db: sa.Connection, limit: int, keys: Sequence[str] | None = None) -> list[Stale]:
    asked = {"most": limit} if keys is None else {"most": limit, "keys": listed(keys)}
    rows = (_STALE if keys is None else _STALE_AMONG).rows(db, asked)
    return [Stale(messages.read(row), *row[len(messages.COLUMNS) :]) for row in rows]


def note_freed(db: sa.Connection, closed_at: Mapping[str, float]) -> None:
    _FREED.run(db, *({"own": key, "closed": at} for key, at in sorted(closed_at.items())))


def suspect_claims(db: sa.Connection, now: float) -> None:
    """Mark every window that ended early as stale again. A Redis snapshot may hold its claim."""
    # Adding nothing keeps the planner from the index by end, which would read every window.
    ended_early = windows.c.claimed_until > now, windows.c.ends_at + 0 <= now
    unmarked = windows.update().where(*ended_early, windows.c.closed_at.is_(None))
    db.execute(unmarked.values(closed_at=windows.c.ends_at))


def _later_resolve(dialect: str) -> Any:
    insert = upsert(dialect, resolves)
    at = insert.excluded.at
    return insert.on_conflict_do_update(
        index_elements=["key"], set_={"at": at}, where=resolves.c.at < at
    )


_at = sa.bindparam("at", type_=sa.Double)
_is_open = windows.c.ends_at > _at
_ends_by_then = sa.case((_is_open, _at), else_=windows.c.ends_at)
_CLOSE = Prepared(
    windows.update()
    .where(_OF_KEYS, windows.c.firing | windows.c.closed_at.is_not(None))
    .values(
        firing=sa.false(),
        closed_at=_at,
        repeated_at=sa.null(),
        ends_at=_ends_by_then,
        claimed_until=sa.case((_is_open, windows.c.ends_at), else_=windows.c.claimed_until),
    )
)
_NOTE_RESOLVES = Prepared(_later_resolve)
_own = windows.update().where(windows.c.key == sa.bindparam("own"))
_BACKDATE = Prepared(
    _own.where(windows.c.closed_at.is_not(None)).values(closed_at=_at, ends_at=_ends_by_then)
)
_repeated_at = sa.func.coalesce(windows.c.repeated_at, 0)
_NOTE_REPEATS = Prepared(
    _own.where(_repeated_at < _at).values(
        repeated_at=_at,
        closed_at=sa.func.coalesce(
            windows.c.closed_at, sa.case((~windows.c.firing, windows.c.ends_at))
        ),
    )
)
_FREED = Prepared(
    _own.where(windows.c.closed_at == sa.bindparam("closed")).values(closed_at=sa.null())
)
_stale = (
    sa.select(*messages.COLUMNS, alerts.c.ends_at - alerts.c.accepted_at, windows.c.closed_at)
    .add_columns(sa.func.coalesce(resolves.c.at, 0), _repeated_at)
    .join_from(windows, alerts, alerts.c.id == windows.c.alert_id)
    .outerjoin(resolves, resolves.c.key == windows.c.key)
    .where(windows.c.closed_at.is_not(None))
    .limit(sa.bindparam("most", type_=sa.Integer))
)
_STALE, _STALE_AMONG = Prepared(_stale), Prepared(_stale.where(_OF_KEYS))
