"""The transaction in which a person takes an incident."""

from collections.abc import Collection, Sequence

import sqlalchemy as sa

from alerts import incidents as rules
from alerts.alert import Outcome
from alerts.store import admission, groups, incidents, news
from alerts.store.tables import incidents as table
from alerts.store.tables import members
from onebeat.ledger.prepared import among, listed


def acknowledge(
    db: sa.Connection,
    keys: Sequence[str],
    by: str,
    takers: Collection[str],
    now: float,
    replica: str,
) -> dict[str, Outcome]:
    """People got one message for a group, so taking one member takes all that are open."""
    everyone = sorted({*keys, *_fellows(db, keys, now)})
    admission.lock_windows(db, everyone)
    latest = incidents.latest(db, everyone)
    taken = [
        rules.acknowledged(incident, by, now)
        for incident in latest.values()
        if incident.is_open(now) and not incident.is_acknowledged(now)
    ]
    incidents.save(db, taken)
    until = now + rules.ACKNOWLEDGEMENT_LASTS
    theirs = groups.wake(db, [incident.id for incident in taken], acked_until=until, was_acked=True)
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
    theirs = sa.select(members.c.group_key).where(among(members.c.incident_id, "ids"))
    named = members.c.group_key.in_(theirs.correlate(None)), members.c.new_since.is_(None)
    query = sa.select(table.c.key).where(table.c.id == members.c.incident_id, *named)
    return db.scalars(query, {"ids": listed(ids)}).all()
