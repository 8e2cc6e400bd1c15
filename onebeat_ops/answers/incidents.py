"""Incidents as people see them: the latest alert of each, with how the whole of it stands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from alerts import incidents as rules
from alerts import silences
from alerts.message import Message
from alerts.store import incidents as stored
from alerts.store import silences as stored_silences
from alerts.store.tables import alerts, incidents, windows
from onebeat.batches import batched
from onebeat.runtime import Runtime
from onebeat.severities import NAMES
from onebeat_ops.answers import accepted, memberships
from onebeat_ops.answers.accepted import Accepted
from onebeat_ops.answers.memberships import Routed

_BATCH = 1000


@dataclass(frozen=True)
class Incident(Accepted):
    """Its `severity` is the worst so far. Its `deliveries` include escalation and its groups'."""

    incident_id: str
    is_open: bool
    opened_at: float
    seen_at: float
    """Its last alert or repeat."""
    times: int
    """How often it was raised, whether that was sent or held as a repeat."""
    closes_at: float | None
    """When it closed, or will if nothing more happens. None if it waits for an answer."""
    ending: str | None
    """An `alerts.incidents.Ending`, unless it is open or simply ran out."""
    acked_by: str | None
    """Who has it now."""
    acked_until: float | None
    is_stale: bool
    is_flapping: bool
    recovers_at: float | None
    source: str | None
    silenced_by: str | None
    """The id of a silence that holds it now."""
    waits_for_group: bool
    """No message of its group has named it yet."""
    is_escalated: bool
    is_latest: bool
    """Whether its key has had no incident since."""

    @property
    def can_be_resolved(self) -> bool:
        """Also once it has run out, since a pager may still show it."""
        return self.is_latest and self.ending not in rules.TOLD

    @property
    def marks(self) -> list[str]:
        """What is special about it, in a word or two each."""
        if not self.is_open:
            return [self.ending or "ended"]
        applies = {
            "acknowledged": self.acked_by,
            "escalated": self.is_escalated,
            "stale": self.is_stale,
            "flapping": self.is_flapping,
            "silenced": self.silenced_by,
            "awaits its group": self.waits_for_group,
        }
        return [word for word, does in applies.items() if does]


def incident(runtime: Runtime, incident_id: str) -> Incident | None:
    """The incident with this id, or the one that has an alert with this id."""
    if not incident_id.isprintable():
        return None
    query = sa.select(alerts.c.incident_id).where(alerts.c.id == incident_id)
    own = runtime.ledger.read(lambda db: db.scalar(query)) or incident_id
    return next(iter(read(runtime, [own])), None)


def read(runtime: Runtime, ids: Sequence[str], now: float | None = None) -> list[Incident]:
    """The incidents with these ids, in that order. One that has just been pruned is left out."""
    return [each for batch in batched(ids, _BATCH) for each in _read(runtime, batch, now)]


def message_of(alert: Accepted) -> Message:
    """What routes and silences are matched against."""
    words = alert.id, alert.key, alert.kind, alert.subject, alert.severity, alert.title
    return Message(*words, alert.accepted_at, alert.body, alert.labels)


def _read(runtime: Runtime, ids: Sequence[str], moment: float | None) -> list[Incident]:
    found, counted_by, routed = runtime.ledger.read(lambda db: _rows(db, ids))
    now = moment or runtime.redis.fresh_now()  # After the rows, which may have just closed.
    active = runtime.ledger.read(lambda db: stored_silences.active(db, now))
    wanted = {each.alert_id for each in found.values()}
    wanted.update(*(each.named_by + each.escalations for each in routed.values()))
    known = {alert.id: alert for alert in accepted.read(runtime, list(wanted))}
    counters = {i.id: {i.id, i.alert_id, counted_by.get(i.id, i.id)} for i in found.values()}
    unmoved = accepted.unmoved(runtime, list(set[str]().union(*counters.values())))

    def shown(own: rules.Incident, alert: Accepted) -> Incident:
        times = own.times + sum(unmoved.get(alert_id, 0) for alert_id in counters[own.id])
        its = routed.get(own.id, Routed())
        steps = [known[each] for each in its.escalations if each in known]
        told = [*steps, *(known[each] for each in its.named_by if each in known), alert]
        is_open, is_taken = own.is_open(now), own.is_acknowledged(now)
        silence = is_open and silences.holding(message_of(alert), active)
        whole: dict[str, Any] = {
            "incident_id": own.id,
            "severity": NAMES[own.level],
            "repeats": times - 1,
            "deliveries": list({d.channel: d for m in told for d in m.deliveries}.values()),
        }
        return Incident(
            **vars(alert) | whole,
            is_open=is_open,
            opened_at=own.opened_at,
            seen_at=own.seen_at,
            times=times,
            closes_at=None if own.ends_at >= rules.NEVER else own.ends_at,
            ending=own.ending,
            acked_by=own.acked_by if is_taken else None,
            acked_until=own.acked_until if is_taken else None,
            is_stale=own.is_stale(now),
            is_flapping=is_open and own.is_flapping,
            recovers_at=own.recovers_at,
            source=own.source,
            silenced_by=silence.id if silence else None,
            waits_for_group=is_open and its.waits,
            is_escalated=any(d.state != "cancelled" for step in steps for d in step.deliveries),
            is_latest=own.id in counted_by,
        )

    in_order = (found[each] for each in ids if each in found)
    return [shown(each, known[each.alert_id]) for each in in_order if each.alert_id in known]


def _rows(
    db: sa.Connection, ids: Sequence[str]
) -> tuple[dict[str, rules.Incident], dict[str, str], dict[str, Routed]]:
    """By incident: itself, the alert under which Redis counts its repeats, and its routes' work."""
    rows = db.execute(sa.select(*stored.COLUMNS).where(incidents.c.id.in_(ids)))
    found = {row.id: rules.Incident._make(row) for row in rows}
    theirs = windows.c.key.in_({each.key for each in found.values()})
    counted_by = db.execute(sa.select(*windows.c["incident_id", "alert_id"]).where(theirs))
    return found, {row[0]: row[1] for row in counted_by}, memberships.read(db, found)
