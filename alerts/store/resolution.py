"""Windows that end early: by a resolve, or because their alert can reach nobody."""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from alerts.alert import key_range
from alerts.incidents import TOLD, Ending, Incident, closed
from alerts.message import Message
from alerts.policy import FREED
from alerts.store import admission, groups, incidents, messages, news, silences, tables
from alerts.store.tables import alerts, deliveries, resolves, windows
from onebeat.ledger.prepared import among, listed
from onebeat.ledger.schema import upsert

_OF_KEYS = among(windows.c.key, "keys")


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
    keys = [*keys, *_superseded_by(db, keys, at)]
    named, is_open = {"keys": listed(keys)}, windows.c.ends_at > at
    closing = windows.update().where(_OF_KEYS, windows.c.firing | windows.c.closed_at.is_not(None))
    closing = closing.values(
        firing=False,
        closed_at=at,
        ends_at=sa.case((is_open, at), else_=windows.c.ends_at),
        claimed_until=sa.case((is_open, windows.c.ends_at), else_=windows.c.claimed_until),
    )
    db.execute(closing, named)
    unresolved = [each for each in incidents.latest(db, keys).values() if each.ending not in TOLD]
    incidents.save(db, [closed(each, ending, at)._replace(family=None) for each in unresolved])
    groups.wake(db, [each.id for each in unresolved])
    return news.tell_resolved(db, keys, at, replica, note)


def _superseded_by(db: sa.Connection, keys: Sequence[str], now: float) -> list[str]:
    """The other severities of these alerts, whose resolves waited for the last one to end."""
    if not (families := [i.family for i in incidents.latest(db, keys).values() if i.family]):
        return []
    query = sa.select(*incidents.COLUMNS).where(among(tables.incidents.c.family, "families"))
    rows = db.execute(query, {"families": listed(families)})
    others = [each for each in map(Incident._make, rows) if each.key not in keys]
    firing = {each.family for each in others if each.is_open(now)}
    return sorted({i.key for i in others if i.ending == "superseded" and i.family not in firing})


def note_resolves(db: sa.Connection, times: Mapping[str, float]) -> None:
    """Remember when each key was resolved, even one of which this store has no alert yet."""
    if times:
        insert = upsert(db.dialect.name, resolves)
        later = insert.on_conflict_do_update(
            index_elements=["key"],
            set_={"at": insert.excluded.at},
            where=resolves.c.at < insert.excluded.at,
        )
        db.execute(later, [{"key": key, "at": at} for key, at in sorted(times.items())])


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


def stale_claims(
    db: sa.Connection, limit: int, keys: Sequence[str] | None = None
) -> list[tuple[Message, float, float]]:
    """Each window that ended early and may still be held in Redis: its alert, length and end."""
    query = (
        sa.select(*messages.COLUMNS, alerts.c.ends_at, windows.c.closed_at)
        .join_from(windows, alerts, alerts.c.id == windows.c.alert_id)
        .where(windows.c.closed_at.is_not(None), *([] if keys is None else [_OF_KEYS]))
    )
    rows = db.execute(query.limit(limit), {"keys": listed(keys or [])})
    return [(messages.read(row), row.ends_at - row.accepted_at, row.closed_at) for row in rows]


def note_freed(db: sa.Connection, closed_at: Mapping[str, float]) -> None:
    same = windows.c.key == sa.bindparam("own"), windows.c.closed_at == sa.bindparam("closed")
    rows = [{"own": key, "closed": at} for key, at in sorted(closed_at.items())]
    db.execute(windows.update().where(*same).values(closed_at=None), rows)


def suspect_claims(db: sa.Connection, now: float) -> None:
    """Mark every window that ended early as stale again. A Redis snapshot may hold its claim."""
    # Adding nothing keeps the planner from the index by end, which would read every window.
    ended_early = windows.c.claimed_until > now, windows.c.ends_at + 0 <= now
    unmarked = windows.update().where(*ended_early, windows.c.closed_at.is_(None))
    db.execute(unmarked.values(closed_at=windows.c.ends_at))
