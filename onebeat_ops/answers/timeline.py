"""One key's story: what was accepted and why, what was held back, and each attempt to send."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import sqlalchemy as sa

from alerts.store.tables import windows
from onebeat.durations import spell
from onebeat.runtime import Runtime
from onebeat_ops.answers import accepted
from onebeat_ops.answers.accepted import Accepted, Delivery
from onebeat_ops.answers.history import Silenced, alert_ids, held_back

_REASONS = {
    "first": "no window was open, or only a less severe one",
    "p0": "a P0 always goes",
    "redis_down": "Redis was down, so it failed open",
    "ledger_down": "the ledger was down, so it went through a fallback store",
    "reopened": "it was raised again after its window had been closed early",
}
_UNREACHED = {
    "failed": "The latest alert could not be delivered to",
    "cancelled": "The latest alert was cancelled for",
    "pending": "The latest alert has not yet reached",
    "unrouted": "The latest alert was not routed to",
}


@dataclass(frozen=True)
class Event:
    at: float
    what: str
    """accepted, resolved, silenced, attempt failed, waiting, or how a delivery ended."""
    channel: str | None
    replica: str | None
    detail: str


@dataclass(frozen=True)
class Timeline:
    key: str
    kind: str
    subject: str
    title: str
    state: str
    """firing, silenced, resolved, failed (on every channel), or ended (its window has)."""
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


def timeline(runtime: Runtime, key: str, limit: int = 10) -> Timeline | None:
    """The story of the latest `limit` alerts with `key`, or None if the ledger has none."""
    if not key.isprintable():
        return None
    ids = alert_ids(runtime, key, limit + 1)
    alerts = accepted.read(runtime, ids[:limit], with_attempts=True)
    silenced = held_back(runtime, key, limit)
    if not alerts and not silenced:
        return None
    query = sa.select(windows.c.ends_at, windows.c.firing).where(windows.c.key == key)
    ends_at, unresolved = runtime.ledger.read(lambda db: db.execute(query).first()) or (0, True)
    moment = runtime.redis.fresh_now()  # Last, or a window closed meanwhile would seem open.
    state, summary = _standing(alerts, silenced, ends_at, unresolved, moment)
    if alerts and not alerts[0].is_resolve and state in ("firing", "ended"):
        summary += _unreached(alerts[0], runtime.settings.channels)
    events = [event for alert in reversed(alerts) for event in _events(alert, moment)]
    events += map(_silencing, silenced)
    latest = alerts[0] if alerts else silenced[0]
    return Timeline(
        key=key,
        kind=latest.kind,
        subject=latest.subject,
        title=latest.title,
        state=state,
        summary=summary,
        held_until=ends_at if state == "firing" else None,
        events=sorted(events, key=lambda event: event.at),
        alerts=alerts,
        silenced=silenced,
        has_earlier=len(ids) > limit,
        repeats_are_live=runtime.redis.up,
    )


def _standing(
    alerts: list[Accepted], silenced: list[Silenced], ends_at: float, unresolved: bool, now: float
) -> tuple[str, str]:
    if alerts and unresolved and ends_at > now:
        if alerts[0].severity == "P0":
            return "firing", "Firing. A P0 is never held back as a repeat."
        wait = spell(ends_at - now)
        return "firing", f"Firing. Repeats are held for {wait} more, unless they are more severe."
    for held in silenced:
        if held.until and held.until > now:
            return "silenced", f"Silenced for {spell(held.until - now)} more: {held.reason}"
    if not alerts or (silenced and silenced[0].last_at > alerts[0].accepted_at):
        return "ended", "It was silenced, and the silence has ended. The next one goes out."
    if not unresolved:
        return "resolved", "Resolved. The next one goes out."
    if all(delivery.state == "failed" for delivery in alerts[0].deliveries):
        return "failed", "It failed on every channel. The next one is tried afresh."
    return "ended", "Its window has ended. The next one goes out."


def _unreached(alert: Accepted, channels: Iterable[str]) -> str:
    """Who was not told."""
    states = dict.fromkeys(channels, "unrouted") | {d.channel: d.state for d in alert.deliveries}
    return "".join(
        f" {words} {', '.join(names)}."
        for state, words in _UNREACHED.items()
        if (names := [name for name, its in states.items() if its == state])
    )


def _events(alert: Accepted, now: float) -> Iterator[Event]:
    if alert.is_resolve:
        yield Event(alert.accepted_at, "resolved", None, alert.replica, alert.title)
    else:
        yield Event(alert.accepted_at, "accepted", None, alert.replica, _acceptance(alert))
    for delivery in alert.deliveries:
        for attempt in delivery.attempts:
            yield Event(
                attempt.at, "attempt failed", delivery.channel, attempt.replica, attempt.error
            )
        # Replicas' clocks differ a little, and nothing is delivered before it is accepted.
        at = max(delivery.finished_at or now, alert.accepted_at)
        detail = _progress(delivery, "resolve" if alert.is_resolve else "alert", now)
        what = "waiting" if delivery.state == "pending" else delivery.state
        yield Event(at, what, delivery.channel, delivery.replica, detail)


def _acceptance(alert: Accepted) -> str:
    words = f"[{alert.severity}] {alert.title} ({_REASONS.get(alert.reason, alert.reason)}"
    if alert.severity != "P0" or alert.repeats:
        window = spell(alert.ends_at - alert.accepted_at)
        words += f"; {_times(alert.repeats, 'repeat')} held in its {window} window"
    return words + ")"


def _progress(delivery: Delivery, what: str, now: float) -> str:
    failures = _times(delivery.failures, "failed attempt")
    if delivery.state == "failed":
        return f"gave up on the {what} after {failures}: {delivery.error}"
    if delivery.state in ("cancelled", "held"):
        return f"the {what}: {delivery.error}"
    if delivery.state == "pending":
        when = f"in {spell(delivery.due_at - now)}" if delivery.due_at > now else "now"
        return f"the {what}; its next attempt is due {when}"
    words = f"the {what}, in a digest" if delivery.state == "digested" else f"the {what}"
    return f"{words}, after {failures}" if delivery.failures else words


def _silencing(held: Silenced) -> Event:
    detail = f"{_times(held.times, 'raise')} held by silence {held.silence_id}"
    return Event(
        held.last_at, "silenced", None, None, f"{detail}: {held.reason}" if held.reason else detail
    )


def _times(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
