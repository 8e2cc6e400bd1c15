"""Pure decisions: where an alert goes, whether it is a duplicate, and what is sent when."""

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from alerts import text
from alerts.alert import P0, Raised, Reason
from alerts.groups import Membership
from alerts.incidents import Incident, Source
from alerts.message import Message
from alerts.silences import Silence
from onebeat.settings.model import Conditions, Settings

CLAIM_LEASE = 5.0
RETRY_FOR = 24 * 3600.0
FREED = -1
"""The level of a window whose alert reached nobody. Any repeat is more severe, and passes."""
_BACKLOG = 5.0  # Seconds that a paced channel would need to send what waits, one by one.
_LONGEST_BACKOFF, _LONGEST_P0_BACKOFF, _LONGEST_RETRY_AFTER = 300.0, 15.0, 6 * 3600.0


class Claim(enum.Enum):
    """What is known of an alert's claim in Redis when the store comes to decide."""

    GRANTED = enum.auto()
    """Redis knows of no open window, and has leased the claim to this caller."""
    UNDECIDED = enum.auto()
    """Another has the lease, or Redis was not asked: the store decides."""
    UNANSWERED = enum.auto()
    """Redis is down, so the alert fails open."""
    WAIVED = enum.auto()
    """It was decided elsewhere, and goes whatever window is open."""


class Draft(NamedTuple):
    """An alert that Redis did not turn away, ready for the store."""

    message: Message
    level: int
    window: float
    times: int
    channels: Sequence[str]
    replica: str
    claim: Claim
    has_own_id: bool = False
    groups: Sequence[Membership] = ()
    is_heartbeat: bool = False
    flap_window: float = 0
    source: Source | None = None
    is_standing: bool = False
    """Whether its source will raise it again for as long as it is true."""
    reason: Reason = "first"
    silence: Silence | None = None

    @property
    def key(self) -> str:
        return self.message.key


class Window(NamedTuple):
    key: str
    level: int
    alert_id: str
    ends_at: float
    opened_at: float
    firing: bool
    failed_open_id: str | None
    incident_id: str | None
    repeated_at: float | None = None


class Decision(NamedTuple):
    reason: Reason | None
    """Why it is accepted. None for a duplicate."""
    opens_window: bool = False
    """For a duplicate: the window that has ended goes on, because someone has the incident."""


@dataclass(frozen=True, slots=True)
class PendingDelivery:
    id: int
    level: int
    kind: str
    failures: int
    expires_at: float
    previous_id: str | None
    incident_id: str | None
    message: Message
    was_forwarded: bool


def draft(raised: Raised, claim: Claim, settings: Settings, replica: str, now: float) -> Draft:
    message, kind = text.compose(raised, now), settings.kinds.get(raised.alert.kind)
    channels, groups = channels_for(message, settings), groups_for(message, settings)
    if grouped := {
        name for route, values in groups if values is not None for name in route.channels
    }:
        channels = [name for name in channels if name not in grouped]
    is_heartbeat = (
        message.kind == "Watchdog" if not kind or kind.heartbeat is None else kind.heartbeat
    )
    facts = message, raised.level, raised.window, raised.times, channels, replica, claim
    return Draft(*facts, raised.alert.id is not None, groups, is_heartbeat, settings.flap_window)


def groups_for(message: Message, settings: Settings, alone: bool = False) -> list[Membership]:
    """The routes that have more to do than send it. A P0 waits for no group."""
    found = []
    for route in settings.routes:
        by = None if alone or message.severity == "P0" else route.group_by
        if (by is not None or route.remind or route.escalate) and meets(message, route):
            found.append(Membership(route, None if by is None else values_of(message, by)))
    return found


def values_of(message: Message, names: Sequence[str]) -> dict[str, str]:
    """What `group_by` and `same` compare. A label that is missing is empty."""
    own = {"kind": message.kind, "alertname": message.kind, "severity": message.severity}
    known = {"subject": message.subject, **message.labels, **own}
    return {name: known.get(name, "") for name in names}


def channels_for(message: Message, settings: Settings, avoid: str | None = None) -> list[str]:
    """The channels of every route that matches, else the default ones. Never none."""
    routed = [name for route in settings.routes if meets(message, route) for name in route.channels]
    for names in (routed or settings.default_channels, settings.channels):
        if chosen := [name for name in dict.fromkeys(names) if name != avoid]:
            return chosen
    return list(settings.channels)


def meets(message: Message, conditions: Conditions) -> bool:
    kinds, severities, labels = conditions.kind, conditions.severity, conditions.labels
    return (
        (not kinds or any(fnmatchcase(message.kind, kind) for kind in kinds))
        and (not severities or message.severity in severities)
        and all(message.labels.get(name) in values for name, values in labels.items())
    )


def decide(draft: Draft, window: Window | None, incident: Incident | None) -> Decision:
    """Whether `draft` is accepted, given its key's latest window and incident."""
    now, source = draft.message.accepted_at, draft.source
    if draft.claim is Claim.WAIVED:
        if window is None:
            return Decision(draft.reason, True)
        # A forwarded alert that repeats the ledger's own was an extra copy, and extends no window.
        holds = window.level + (draft.reason == "ledger_down") > draft.level
        is_held = holds and window.firing and window.ends_at > now
        return Decision(draft.reason, window.opened_at <= now and not is_held)
    is_covered = window is not None and window.level >= draft.level
    is_free = not (window and is_covered and window.firing and window.ends_at > now)
    if incident and source and source.sends_once and is_covered:
        is_same_event = source.starts_at and incident.starts_at == source.starts_at
        if incident.is_open(now) or (is_same_event and incident.ending != "dropped"):
            return Decision(None)
    if draft.level == P0:
        return Decision("p0", is_free)
    if incident and incident.is_acknowledged(now) and incident.level >= draft.level:
        return Decision(None, is_free)
    has_failed_open = window and window.failed_open_id == window.alert_id
    if draft.claim is Claim.UNANSWERED and (is_free or not has_failed_open):
        return Decision("redis_down", is_free)
    return Decision(draft.reason, True) if is_free else Decision(None)


def in_turn(due: Iterable[PendingDelivery], last_kinds: Mapping[int, str]) -> list[PendingDelivery]:
    """By severity, then by kind, starting after the kind that had the last turn, then by age."""

    def place(each: PendingDelivery) -> tuple[int, bool, str, int]:
        had_its_turn = each.level in last_kinds and each.kind <= last_kinds[each.level]
        return -each.level, had_its_turn, each.kind, each.id

    return sorted(due, key=place)


def is_backlog(count: int, interval: float) -> bool:
    return count * interval > _BACKLOG


def merge_p0s(due: Iterable[PendingDelivery]) -> list[list[PendingDelivery]]:
    """The P0 alerts of each key together, and anything else alone."""
    batches: dict[object, list[PendingDelivery]] = {}
    for each in due:
        message = each.message
        is_p0 = message.severity == "P0" and message.event == "firing" and not message.resolved
        batches.setdefault(message.key if is_p0 else each.id, []).append(each)
    return list(batches.values())


def backoff(failures: int, retry_after: float | None, urgent: bool, jitter: float) -> float:
    """The wait after so many failures in a row. `jitter`, from 0 to 1, takes off up to half."""
    if retry_after:
        return min(retry_after, _LONGEST_RETRY_AFTER)
    longest = _LONGEST_P0_BACKOFF if urgent else _LONGEST_BACKOFF
    return min(2.0 ** min(failures - 1, 16), longest) * (1 - jitter / 2)
