"""The lines of a timeline: each decision about an alert, and each attempt to send, in words."""

from collections.abc import Iterator
from dataclasses import dataclass

from alerts.incidents import TOLD
from alerts.store.groups import KEY_PREFIX
from onebeat.durations import spell
from onebeat_ops.answers.accepted import Accepted, Delivery
from onebeat_ops.answers.history import Silenced
from onebeat_ops.answers.incidents import Incident

ENDINGS: dict[str | None, str] = {
    "resolved": "Resolved.",
    "recovered": "Resolved: its source says that it is over.",
    "dropped": "Dropped: its source went on posting other alerts, and no longer this one.",
    "cleared": "Its check no longer finds it. No resolve was sent.",
    "superseded": "It went on at another severity, which is an incident of its own.",
    None: "It ended with its window. No resolve was sent.",
}
_REASONS = {
    "first": "no window was open, or only a less severe one",
    "p0": "a P0 always goes",
    "redis_down": "Redis was down, so it failed open",
    "ledger_down": "the ledger was down, so it went through a fallback store",
    "reopened": "it was raised again after its window had been closed early",
}
_NOUNS = {"reminder": "reminder", "escalation": "escalation", "acknowledged": "acknowledgement"}


@dataclass(frozen=True)
class Event:
    at: float
    what: str
    """accepted, grouped, reminded, escalated, acknowledged, resolved, silenced, how the incident
    closed without a resolve, attempt failed, waiting, or how a delivery ended."""
    channel: str | None
    replica: str | None
    detail: str


def events_of(alert: Accepted, now: float) -> Iterator[Event]:
    """The message itself, and then what became of it in each channel."""
    is_groups = alert.key.startswith(KEY_PREFIX)
    what, detail = _decision(alert, is_groups)
    if not (is_groups and what == "acknowledged"):  # The member's own event shows it.
        yield Event(alert.accepted_at, what, None, alert.replica, detail)
    plain = "message" if is_groups else "alert"
    noun = "resolve" if alert.is_resolve else _NOUNS.get(alert.event, plain)
    named = f"its group's {noun}" if is_groups else f"the {noun}"
    for delivery in alert.deliveries:
        for attempt in delivery.attempts:
            yield Event(
                attempt.at, "attempt failed", delivery.channel, attempt.replica, attempt.error
            )
        # Replicas' clocks differ a little, and nothing is delivered before it is accepted.
        at = max(delivery.finished_at or now, alert.accepted_at)
        what = "waiting" if delivery.state == "pending" else delivery.state
        yield Event(at, what, delivery.channel, delivery.replica, _progress(delivery, named, now))


def silencing(held: Silenced) -> Event:
    what = counted(held.times, "raise") if held.times else "its delivery"
    detail = f"{what} held by silence {held.silence_id}"
    return Event(
        held.last_at, "silenced", None, None, f"{detail}: {held.reason}" if held.reason else detail
    )


def closing(incident: Incident) -> Iterator[Event]:
    """An end of which no channel is told has no message to stand for it."""
    if not incident.is_open and incident.closes_at and incident.ending not in TOLD:
        yield Event(incident.closes_at, incident.marks[0], None, None, ENDINGS[incident.ending])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _decision(alert: Accepted, is_groups: bool) -> tuple[str, str]:
    if alert.is_resolve:
        return "resolved", "its whole group is over" if is_groups else alert.note or alert.title
    if alert.event == "acknowledged":
        return "acknowledged", f"by {alert.by}"
    if alert.event == "reminder":
        return "reminded", "nobody had acknowledged it, and its route reminds"
    if alert.event == "escalation":
        return "escalated", "nobody had acknowledged it by the time of its route's next step"
    if is_groups:
        news = "an update" if alert.event == "update" else "one message"
        return "grouped", f"{news} for its group, {alert.subject or 'all'}: {alert.title}"
    words = f"[{alert.severity}] {alert.title} ({_REASONS.get(alert.reason, alert.reason)}"
    if alert.severity != "P0" or alert.repeats:
        window = spell(alert.ends_at - alert.accepted_at)
        words += f"; {counted(alert.repeats, 'repeat')} held in its {window} window"
    if not alert.deliveries:
        words += "; its route leaves it to a group"
    return "accepted", words + (f"; {alert.note})" if alert.note else ")")


def _progress(delivery: Delivery, named: str, now: float) -> str:
    failures = counted(delivery.failures, "failed attempt")
    if delivery.state == "failed":
        return f"gave up on {named} after {failures}: {delivery.error}"
    if delivery.state in ("cancelled", "held"):
        return f"{named}: {delivery.error}"
    if delivery.state == "pending":
        when = f"in {spell(delivery.due_at - now)}" if delivery.due_at > now else "now"
        return f"{named}; its next attempt is due {when}"
    words = f"{named}, in a digest" if delivery.state == "digested" else named
    return f"{words}, after {failures}" if delivery.failures else words
