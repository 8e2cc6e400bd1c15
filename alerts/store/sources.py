"""What checks and Prometheus say of their incidents: still firing, over, or nothing at all."""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from alerts import incidents as rules
from alerts.incidents import Ending, Incident, Source
from alerts.policy import FREED
from alerts.store import admission, groups, incidents, messages, resolution, silences
from alerts.store.tables import alerts, sources, windows
from alerts.store.tables import incidents as table
from onebeat.ledger.prepared import among, listed
from onebeat.ledger.schema import upsert

_NOTES = {"dropped": "its source dropped it, and did not say that it recovered"}


def observe(db: sa.Connection, firing: Mapping[str, Source], now: float) -> None:
    """Note that these keys still fire. Each that was sent and not resolved has an open incident."""
    unresolved = {k: w for k, w in admission.lock_windows(db, list(firing)).items() if w.firing}
    latest = incidents.latest(db, unresolved)
    known = [each for each in latest.values() if each.ending not in rules.TOLD]
    heard = [each for each in known if each.is_open(now) or unresolved[each.key].level != FREED]
    after = [rules.reported(each, firing[each.key], now) for each in heard]
    # An alert from before there were incidents has none.
    ids = [window.alert_id for key, window in unresolved.items() if key not in latest]
    query = sa.select(*messages.COLUMNS, alerts.c.ends_at).where(among(alerts.c.id, "ids"))
    new = []
    for row in db.execute(query, {"ids": listed(ids)}).all() if ids else ():
        first = rules.raised(None, messages.read(row), row.ends_at - row.accepted_at, 1, 0)
        new.append(rules.reported(first, firing[row.key], now))
        db.execute(windows.update().where(windows.c.key == row.key).values(incident_id=row.id))
        db.execute(alerts.update().where(alerts.c.id == row.id).values(incident_id=row.id))
    incidents.save(db, after, new)
    spans = {s.name: s.expires_at - now for s in firing.values() if s.expires_at}
    for name, span in sorted(spans.items()):
        _note_heard(db, name, span, now)


def recover(
    db: sa.Connection, ended: Mapping[str, float], flap_window: float, now: float, replica: str
) -> dict[str, str | None]:
    """Resolve keys that their source says ended at these times. Returns the resolves' ids.

    A firing that began later is spared, since Prometheus repeats a resolve for 15 minutes. One
    that flaps stays open until it has been clear for `flap_window`. Its id is None.
    """
    silences.note_resolved(db, list(ended))
    unresolved = [key for key, w in admission.lock_windows(db, list(ended)).items() if w.firing]
    latest = incidents.latest(db, unresolved)
    keys, flapping = [], []
    for key in unresolved:
        incident = latest.get(key)
        if incident and (incident.starts_at or incident.opened_at) > ended[key]:
            continue
        if not (incident and incident.is_flapping and incident.is_open(now)):
            keys.append(key)
        elif incident.recovers_at is None:
            flapping.append(incident._replace(recovers_at=now + flap_window, expires_at=None))
    incidents.save(db, flapping)
    return dict.fromkeys(each.key for each in flapping) | _end(db, keys, "recovered", now, replica)


def clear(db: sa.Connection, keys: Sequence[str], now: float) -> None:
    """Close incidents that a check no longer finds. Nothing is sent, and their windows stand."""
    admission.lock_windows(db, keys)
    _close(
        db,
        [each for each in incidents.latest(db, keys).values() if each.is_open(now)],
        "cleared",
        now,
    )


def overdue(db: sa.Connection, limit: int, now: float) -> dict[Ending, list[str]]:
    """The keys that have stopped flapping, and those that their source has dropped.

    A source has dropped an alert once it has posted others, with no break, for half the time that
    it had vouched for that alert. If it or Onebeat was away instead, the alert stays open.
    """
    its = table.c
    posted_since = sa.case((sources.c.since > its.seen_at, sources.c.since), else_=its.seen_at)
    went_on = sources.c.seen_at - posted_since >= (its.expires_at - its.seen_at) / 2
    keys = sa.select(its.key).limit(limit)
    dropped = keys.where(
        its.expires_at < now, sources.c.name == its.source, sources.c.seen_at > its.seen_at, went_on
    )
    return {
        "recovered": list(db.scalars(keys.where(its.recovers_at < now))),
        "dropped": list(db.scalars(dropped)),
    }


def end_overdue(db: sa.Connection, limit: int, now: float, replica: str) -> int:
    admission.lock_windows(db, [key for keys in overdue(db, limit, now).values() for key in keys])
    ended = overdue(db, limit, now)  # Again, now that nobody can change them.
    return sum(len(_end(db, keys, ending, now, replica)) for ending, keys in ended.items() if keys)


def _end(
    db: sa.Connection, keys: Sequence[str], ending: Ending, now: float, replica: str
) -> dict[str, str | None]:
    """While another severity of the same alert fires, a resolve would read as a recovery."""
    latest = incidents.latest(db, keys).values()
    families = listed([each.family for each in latest if each.family])
    is_other = sa.not_(among(table.c.key, "keys"))
    others = sa.select(table.c.family).where(among(table.c.family, "families"), is_other)
    is_open = table.c.ending.is_(None), table.c.ends_at > now
    firing = set(db.scalars(others.where(*is_open), {"families": families, "keys": listed(keys)}))
    superseded = [each for each in latest if each.family in firing]
    _close(db, superseded, "superseded", now)
    over = sorted(set(keys) - {each.key for each in superseded})
    sent = resolution.resolve(db, over, now, replica, ending, _NOTES.get(ending, ""))
    return dict.fromkeys(each.key for each in superseded if each.ending is None) | sent


def _close(db: sa.Connection, closing: Sequence[Incident], ending: Ending, now: float) -> None:
    incidents.save(db, [rules.closed(each, ending, now) for each in closing])
    groups.wake(db, [each.id for each in closing])


def _note_heard(db: sa.Connection, name: str, span: float, now: float) -> None:
    """`span` is how long the source vouches for an alert. A gap of half that is a break."""
    insert = upsert(db.dialect.name, sources).values(name=name, since=now, seen_at=now)
    since = sa.case((sources.c.seen_at < now - span / 2, now), else_=sources.c.since)
    db.execute(
        insert.on_conflict_do_update(index_elements=["name"], set_={"since": since, "seen_at": now})
    )
