"""What routes have done for incidents: their groups' messages, and escalation."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import sqlalchemy as sa

from alerts.incidents import Incident
from alerts.store.tables import alerts, groups, members


@dataclass
class Routed:
    """Of one incident. Each list has the ids of messages."""

    waits: bool = False
    """For the first message of its group that names it."""
    named_by: list[str] = field(default_factory=list)
    escalations: list[str] = field(default_factory=list)


def read(db: sa.Connection, found: Mapping[str, Incident]) -> dict[str, Routed]:
    """By the id of each incident that is a member of a group, even of a group of one."""
    names = alerts.c.key == groups.c.key, alerts.c.event.in_(["firing", "update"])
    latest = sa.select(alerts.c.id).where(*names, ~alerts.c.is_resolve)
    latest = latest.order_by(alerts.c.accepted_at.desc()).limit(1)
    query = sa.select(
        *members.c["incident_id", "new_since"],
        *groups.c["key", "labels"],
        latest.scalar_subquery().label("named_by"),
    ).where(members.c.incident_id.in_(found), groups.c.key == members.c.group_key)
    routed: dict[str, Routed] = defaultdict(Routed)
    followers: dict[str, set[str]] = defaultdict(set)
    for row in db.execute(query):
        its, is_alone = routed[row.incident_id], row.labels is None
        # The messages of a group of one have the incident's own key.
        followers[found[row.incident_id].key if is_alone else row.key].add(row.incident_id)
        its.waits |= bool(row.new_since)
        if row.named_by and not row.new_since:
            its.named_by.append(row.named_by)
    if routed:
        since = alerts.c.accepted_at >= min(found[each].opened_at for each in routed)
        steps = sa.select(*alerts.c["id", "key", "accepted_at"]).order_by(alerts.c.accepted_at)
        steps = steps.where(alerts.c.key.in_(followers), since, alerts.c.event == "escalation")
        for step in db.execute(steps):
            for each in followers[step.key]:
                if step.accepted_at >= found[each].opened_at:
                    routed[each].escalations.append(step.id)
    return dict(routed)
