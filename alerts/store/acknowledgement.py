"""The transaction in which a person takes an incident."""

from collections.abc import Collection, Sequence

import sqlalchemy as sa

from alerts import incidents as rules
from alerts.alert import Outcome
from alerts.store import admission, groups, incidents, news, tables
from onebeat.ledger.prepared import among, listed


def acknowledge(
    db: sa.Connection,
    keys: Sequence[str],
    by: str,
    takers: Collection[str],
    now: float,
    replica: str,
) -> dict[str, Outcome]:
    """People got one message for a group, so taking one member takes the others that are open.

    A member that is more severe than the group has been is left, since nobody has heard of it yet.
    """
    everyone = sorted({*keys, *_fellows(db, keys, now)})
    admission.lock_windows(db, everyone)
    latest = incidents.latest(db, everyone)
    taken = [
        rules.acknowledged(incident, by, now)
        for incident in latest.values()
        if incident.is_open(now) and not incident.is_acknowledged(now)
    ]
    incidents.save(db, taken)
    theirs = groups.acknowledge(db, groups.wake(db, [each.id for each in taken]), by, now)
    told = [*(incident.key for incident in taken), *theirs]
    ids = news.tell_acknowledged(db, told, by, takers, now, replica)

    def outcome(key: str) -> Outcome:
        if key in told:
            return Outcome("accepted", ids.get(key))
        if key in latest and latest[key].is_open(now):
            return Outcome("duplicate", None, f"{latest[key].acked_by} has acknowledged it already")
        return Outcome("duplicate", None, "nothing is firing")

    return {key: outcome(key) for key in keys}


def _fellows(db: sa.Connection, keys: Sequence[str], now: float) -> Sequence[str]:
    ids = [each.id for each in incidents.latest(db, keys, lock=False).values() if each.is_open(now)]
    members, table = tables.members, tables.incidents
    theirs = sa.select(members.c.group_key).where(among(members.c.incident_id, "ids"))
    query = sa.select(table.c.key).where(
        members.c.group_key.in_(theirs.correlate(None)),
        table.c.id == members.c.incident_id,
        tables.groups.c.key == members.c.group_key,
        table.c.level <= tables.groups.c.level,
    )
    return db.scalars(query, {"ids": listed(ids)}).all()
