"""One key's story: what was accepted and why, what held it back, and each attempt to send."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from alerts import policy
from alerts.incidents import CHECK, NEVER, TOLD
from alerts.muting import Muter
from alerts.store import groups, muting
from alerts.store.tables import alerts as alert_rows
from alerts.store.tables import members, windows
from onebeat.durations import spell
from onebeat.runtime import Runtime
from onebeat_ops.answers import accepted, incidents
from onebeat_ops.answers.accepted import Accepted
from onebeat_ops.answers.events import ENDINGS, Event, closing, events_of, silencing
from onebeat_ops.answers.history import Silenced, alert_ids, held_back
from onebeat_ops.answers.incidents import Incident, message_of

# A group hears of a member's end a moment later, and its resolve belongs to that member's story.
_GROUP_LAG = 5.0
_UNREACHED = {
    "failed": "The latest alert could not be delivered to",
    "cancelled": "The latest alert was cancelled for",
    "held": "The latest alert is on hold for",
    "pending": "The latest alert has not yet reached",
    "unrouted": "The latest alert was not routed to",
}


@dataclass(frozen=True)
class Timeline:
    key: str
    kind: str
    subject: str
    title: str
    state: str
    """firing (its incident is open), silenced, resolved, or ended in another way."""
    summary: str
    """How it stands, what would become of the next raise, and who was not told."""
    held_until: float | None
    """The end of the open window."""
    events: list[Event]
    """The oldest first."""
    alerts: list[Accepted]
    """The newest first."""
    silenced: list[Silenced]
    has_earlier: bool
    """Whether the ledger has older alerts with this key."""
    repeats_are_live: bool
    """False with Redis down: it may have counted repeats that the ledger lacks."""
    incident: Incident | None


def timeline(runtime: Runtime, key: str, limit: int = 10) -> Timeline | None:
    """The story of the latest `limit` messages with `key`, or None if the ledger has none."""
    if not key.isprintable():
        return None
    ids = alert_ids(runtime, key, limit + 1)
    silenced = held_back(runtime, key, limit)
    latest = sa.select(windows.c.incident_id).where(windows.c.key == key)
    incident_id = runtime.ledger.read(lambda db: db.scalar(latest))
    return _story(runtime, key, incident_id, ids, silenced, limit)


def timeline_of(runtime: Runtime, incident: Incident, limit: int = 10) -> Timeline | None:
    """The story of one incident, and of no other that its key has had."""
    key, start = incident.key, incident.opened_at
    own = _newest(key, start, limit + 1).where(alert_rows.c.incident_id == incident.incident_id)
    ids = runtime.ledger.read(lambda db: list(db.scalars(own)))
    silenced = [
        held
        for held in held_back(runtime, key, limit)
        if held.last_at >= start and held.first_at <= (incident.closes_at or held.first_at)
    ]
    return _story(runtime, key, incident.incident_id, ids, silenced, limit)


def _story(
    runtime: Runtime,
    key: str,
    incident_id: str | None,
    ids: list[str],
    silenced: list[Silenced],
    limit: int,
) -> Timeline | None:
    alerts = accepted.read(runtime, ids[:limit], with_attempts=True)
    if not alerts and not silenced:
        return None
    # After its messages, so that the summary is never behind the events.
    incident = incidents.incident(runtime, incident_id) if incident_id else None
    others, has_more = (
        _milestones(runtime, incident, ids[:limit], limit) if incident else ([], False)
    )
    query = sa.select(windows.c.ends_at, windows.c.firing).where(windows.c.key == key)
    ends_at, unresolved = runtime.ledger.read(lambda db: db.execute(query).first()) or (0, True)
    now = runtime.redis.fresh_now()  # After the window, which may have just closed.
    is_current = not incident or incident.is_latest
    held_until = ends_at if is_current and unresolved and ends_at > now else None
    if incident and incident.is_open:
        state = "firing"
        summary = " ".join([*_while_open(incident, held_until, now), *_muting(runtime, incident)])
        if not incident.waits_for_group:
            summary += _unreached(incident, runtime.settings.channels)
    else:
        state, summary = _once_closed(incident, alerts, silenced, unresolved, now)
        if held_until:
            summary += f" Repeats are held for {spell(held_until - now)} more."
        elif is_current and state != "silenced":
            summary += " The next one goes out."
        if state == "ended" and (last := incident or next(iter(alerts), None)) and last.deliveries:
            summary += _unreached(last, ())
    messages = sorted([*alerts, *others], key=lambda each: each.accepted_at)
    events = [event for message in messages for event in events_of(message, now)]
    events += [*map(silencing, silenced), *(closing(incident) if incident else ())]
    latest = incident or (alerts[0] if alerts else silenced[0])
    return Timeline(
        key=key,
        kind=latest.kind,
        subject=latest.subject,
        title=latest.title,
        state=state,
        summary=summary,
        held_until=held_until,
        events=sorted(events, key=lambda event: event.at),
        alerts=alerts,
        silenced=silenced,
        has_earlier=len(ids) > limit or has_more,
        repeats_are_live=runtime.redis.up,
        incident=incident,
    )


def _newest(key: str, since: float, limit: int) -> "sa.Select[str]":
    mine = alert_rows.c.key == key, alert_rows.c.accepted_at >= since
    query = sa.select(alert_rows.c.id).where(*mine)
    return query.order_by(alert_rows.c.accepted_at.desc()).limit(limit)


def _milestones(
    runtime: Runtime, incident: Incident, known: Collection[str], limit: int
) -> tuple[list[Accepted], bool]:
    """Its first alert, its groups' messages, and what its reminders have crowded out of `known`.

    Also whether there are more. The ledger forgets a member that has left, so the routes are asked.
    """
    routed = policy.groups_for(message_of(incident), runtime.settings)
    keys = {groups.key_for(*membership, incident.incident_id) for membership in routed}
    joined = sa.select(members.c.group_key).where(members.c.incident_id == incident.incident_id)
    is_reminder, since = alert_rows.c.event == "reminder", incident.opened_at
    until = NEVER if incident.is_open else (incident.closes_at or 0) + _GROUP_LAG

    def work(db: sa.Connection) -> list[Sequence[str]]:
        own = _newest(incident.key, since, limit + 1).where(~is_reminder)
        queries = [own.where(alert_rows.c.incident_id == incident.incident_id)]
        for key in sorted(keys.union(db.scalars(joined))):
            theirs = _newest(key, since, limit + 1).where(alert_rows.c.accepted_at <= until)
            queries += [theirs.where(is_reminder), theirs.where(~is_reminder)]
        return [db.scalars(query).all() for query in queries]

    found = runtime.ledger.read(work)
    ids = {incident.incident_id}.union(*(each[:limit] for each in found)).difference(known)
    has_more = any(len(each) > limit for each in found)
    return accepted.read(runtime, sorted(ids), with_attempts=True), has_more


def _while_open(incident: Incident, held_until: float | None, now: float) -> Iterator[str]:
    yield "Firing."
    if incident.acked_by:
        left = spell((incident.acked_until or now) - now)
        yield (
            f"{incident.acked_by} has acknowledged it, which stops its reminders and escalation"
            f" for {left} more, unless it gets worse."
        )
    if incident.is_escalated:
        yield "It has been escalated."
    if incident.is_stale:
        yield f"It is stale: {incident.source} has stopped reporting it, which is no recovery."
    if incident.recovers_at:
        wait = spell(max(incident.recovers_at - now, 0))
        yield f"It is flapping and clear for now. It resolves if it stays clear for {wait} more."
    elif incident.is_flapping:
        yield "It is flapping, so it resolves only once it has been clear for a while."
    if incident.waits_for_group:
        yield "It is grouped, and waits for the next message of its group."
    if incident.severity == "P0" and incident.source in (None, CHECK):
        yield "A P0 is never held back as a repeat."
    elif incident.acked_by or incident.source not in (None, CHECK):
        yield "Repeats are held, unless they are more severe."
    elif held_until:
        yield f"Repeats are held for {spell(held_until - now)} more, unless they are more severe."
    else:
        yield "The next repeat goes out."
    if incident.closes_at is None and not incident.source:
        yield "It stays open until someone acknowledges or resolves it."


def _muting(runtime: Runtime, incident: Incident) -> Iterator[str]:
    message, now = message_of(incident), runtime.redis.now()
    rules = [rule for rule in runtime.settings.inhibits if policy.meets(message, rule.hold)]
    active, causes = runtime.ledger.read(lambda db: muting.load(db, rules, now))
    muter = Muter(active, rules, causes)
    if silence := muter.silence(message):
        yield f"It is silenced for {spell(silence.ends_at - now)} more ({silence.reason})."
    if cause := muter.cause(message):
        yield f"It is inhibited while {cause[1].kind} fires ({cause[1].title})."


def _once_closed(
    incident: Incident | None,
    alerts: list[Accepted],
    silenced: list[Silenced],
    unresolved: bool,
    now: float,
) -> tuple[str, str]:
    if not incident or incident.is_latest:
        for held in silenced:
            if held.until and held.until > now:
                return "silenced", f"Silenced for {spell(held.until - now)} more: {held.reason}"
        if not alerts or (silenced and silenced[0].last_at > alerts[0].accepted_at):
            return "ended", "It was silenced, and the silence has ended."
    ending = incident.ending if incident else None if unresolved else "resolved"
    return "resolved" if ending in TOLD else "ended", ENDINGS[ending]


def _unreached(alert: Accepted, channels: Iterable[str]) -> str:
    """Who was not told."""
    states = dict.fromkeys(channels, "unrouted") | {d.channel: d.state for d in alert.deliveries}
    return "".join(
        f" {words} {', '.join(names)}."
        for state, words in _UNREACHED.items()
        if (names := [name for name, its in states.items() if its == state])
    )
