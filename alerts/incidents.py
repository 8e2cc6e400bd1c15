"""An incident is what a person has to deal with. Pure.

A key has one from its first alert until it closes, and "firing" means that it is open. A window
only decides what is a duplicate.
"""

from typing import Literal, NamedTuple

from alerts.alert import P0
from alerts.message import Message
from onebeat.severities import LEVELS

NEVER = 1e12
ACKNOWLEDGEMENT_LASTS = 24 * 3600.0
CHECK = "check"
FLAPS_ALLOWED = 2

Ending = Literal["resolved", "recovered", "dropped", "cleared", "superseded"]
"""How an incident was closed, unless it simply ran out:

- resolved: by a call, a command or a button
- recovered: its source says that it is over
- dropped: its source went on posting others, and no longer this one
- cleared: its check no longer finds it, and sends no resolve
- superseded: it fires at another severity, and is resolved with that
"""
TOLD: tuple[Ending, ...] = ("resolved", "recovered", "dropped")


class Source(NamedTuple):
    """What keeps reporting an alert for as long as it is true."""

    name: str
    """`CHECK`, or the name of a Prometheus."""
    starts_at: float | None = None
    expires_at: float | None = None
    """Until when the source vouches for the alert."""
    family: str | None = None
    """Shared by alerts that differ only in their severity label."""

    @property
    def sends_once(self) -> bool:
        """A check's row is sent again in each window. A Prometheus alert is not."""
        return self.name != CHECK


class Incident(NamedTuple):
    id: str
    key: str
    kind: str
    level: int
    """The most severe so far."""
    alert_id: str
    """The latest alert."""
    opened_at: float
    seen_at: float
    """The last alert or repeat."""
    times: int
    """Its alerts and their repeats."""
    window_length: float
    ends_at: float = NEVER
    """When it closed, or when it will if nothing more happens."""
    ending: Ending | None = None
    acked_at: float | None = None
    """The first acknowledgement."""
    acked_by: str | None = None
    acked_until: float = 0
    flaps: int = 0
    """How many times in a row its key has fired again soon after recovering."""
    recovers_at: float | None = None
    """While it flaps: when it will have been clear for long enough."""
    source: str | None = None
    starts_at: float | None = None
    expires_at: float | None = None
    family: str | None = None

    def is_open(self, now: float) -> bool:
        return self.ending is None and self.ends_at > now

    def is_acknowledged(self, now: float) -> bool:
        return self.is_open(now) and self.acked_until > now

    def is_stale(self, now: float) -> bool:
        """Whether its source has fallen silent. Silence is not a recovery."""
        return self.is_open(now) and self.expires_at is not None and self.expires_at < now

    @property
    def is_flapping(self) -> bool:
        return self.flaps >= FLAPS_ALLOWED


def raised(
    latest: Incident | None, message: Message, window: float, times: int, flap_window: float
) -> Incident:
    """The incident of an accepted alert: its key's `latest` if that is open, or else a new one."""
    now, level = message.accepted_at, LEVELS[message.severity]
    if not (latest and latest.is_open(now)):
        flapped = latest and latest.ending == "recovered" and now - latest.ends_at < flap_window
        flaps = latest.flaps + 1 if latest and flapped else 0
        own = message.id, message.key, message.kind, level, message.id
        return _timed(Incident(*own, now, now, times, window, flaps=flaps), now)
    needs_new_answer = level > latest.level or level == P0
    again = latest._replace(
        level=max(level, latest.level),
        alert_id=message.id if now >= latest.opened_at else latest.alert_id,
        seen_at=max(now, latest.seen_at),
        times=latest.times + times,
        window_length=window,
        acked_until=0 if needs_new_answer else latest.acked_until,
        recovers_at=None,
    )
    return _timed(again, max(now, latest.opened_at))  # A fallback store may forward an older one.


def repeated(incident: Incident, times: int, now: float) -> Incident:
    """After repeats that were held back."""
    seen_at = max(incident.seen_at, min(now, incident.ends_at))  # Counts may arrive after its end.
    incident = incident._replace(times=incident.times + times, seen_at=seen_at)
    is_kept_open = incident.is_open(now) and incident.level >= LEVELS["P1"]
    return _timed(incident, now) if is_kept_open else incident


def reported(incident: Incident, source: Source, now: float) -> Incident:
    """After its source has said that it still fires. That reopens one that had closed silently."""
    name, starts_at, expires_at, family = source
    incident = incident._replace(
        source=name, starts_at=starts_at, expires_at=expires_at, family=family
    )
    return _timed(incident._replace(ending=None, seen_at=now, recovers_at=None), now)


def acknowledged(incident: Incident, by: str, now: float) -> Incident:
    until = now + ACKNOWLEDGEMENT_LASTS
    incident = incident._replace(acked_at=incident.acked_at or now, acked_by=by, acked_until=until)
    return _timed(incident, now) if incident.level >= LEVELS["P1"] else incident


def closed(incident: Incident, ending: Ending, now: float) -> Incident:
    ends_at = max(min(incident.ends_at, now), incident.opened_at)
    return incident._replace(
        ending=ending, ends_at=ends_at, acked_until=0, recovers_at=None, expires_at=None
    )


def _timed(incident: Incident, now: float) -> Incident:
    """A source closes its own incidents. Any other P0 or P1 waits for a person to answer."""
    has_source = incident.source == CHECK or incident.expires_at is not None
    is_unanswered = incident.level >= LEVELS["P1"] and incident.acked_until <= now
    ends_at = NEVER if has_source or is_unanswered else now + incident.window_length
    return incident._replace(ends_at=ends_at)
