"""What a route owes for its incidents, and when: grouped messages, reminders and escalation. Pure.

A route with `group_by` has a group for each set of values. A route that only reminds or escalates
has a group of one for each incident, whose first message went at once.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from alerts import text
from alerts.incidents import TOLD, Incident
from alerts.message import Message
from alerts.reports import listing
from onebeat.settings.model import Route
from onebeat.severities import NAMES

KIND = "onebeat_group"
_WHILE_MUTED = 2.0


class Membership(NamedTuple):
    route: Route
    values: Mapping[str, str] | None
    """Those of the route's `group_by`, or None for a group of one."""


class Group(NamedTuple):
    key: str
    route: Route
    values: Mapping[str, str] | None
    level: int
    """The most severe that its messages have been."""
    since: float | None
    """When its first message went, plus the delays of its steps. Escalation counts from here."""
    sent_at: float | None
    """When its latest message went, reminders apart."""
    reminded_at: float = 0
    steps: int = 0
    """The escalation steps that have been taken."""
    acked_until: float = 0
    acked_by: str | None = None
    """Set until reminders and escalation have started afresh."""
    due_at: float | None = None


class Member(NamedTuple):
    incident: Incident
    message: Message
    """Its latest alert."""
    new_since: float | None
    """Set until a message of the group has named it."""
    was_muted: bool


class Send(NamedTuple):
    event: str
    channels: Sequence[str]
    level: int
    members: Sequence[Member]


class Step(NamedTuple):
    group: Group | None
    """None once it is over."""
    members: Sequence[Member]
    """Those that stay."""
    sends: Sequence[Send]
    resolves: bool = False


def step(group: Group, members: Sequence[Member], muted: Collection[str], now: float) -> Step:
    """What is due now, and how the group stands afterwards. `muted` holds incident ids."""
    members = [
        member._replace(was_muted=member.was_muted or member.incident.id in muted)
        for member in members
    ]
    is_open = [member for member in members if member.incident.is_open(now)]
    audible = [member for member in is_open if member.incident.id not in muted]
    # One that ended before it could be named is still named, unless it was being held back.
    missed = [m for m in members if m.new_since and not (m.incident.is_open(now) or m.was_muted)]
    news = [member for member in audible if member.new_since] + missed
    sends, due = [], []

    if news and (news_at := _news_at(group, news)) > now:
        due.append(news_at)
    elif news:
        named, event = [*audible, *missed], "update" if group.since else "firing"
        # What is already over is still told, but it is no reason to wake anyone.
        level = max([group.level if group.since else 0, *(m.incident.level for m in audible)])
        group = group._replace(level=level, since=group.since or now, sent_at=now)
        sends.append(Send(event, group.route.channels, level, named))
        told = {member.incident.id for member in news}
        members = [m._replace(new_since=None) if m.incident.id in told else m for m in members]
        missed = []

    if not (is_open or missed):
        if group.values is None or any(m.incident.ending in TOLD for m in members):
            return Step(None, [], sends, resolves=group.values is not None)
        # They ran out unresolved. The next member starts afresh, and a late resolve is still sent.
        resting = Group(group.key, group.route, group.values, 0, None, None)
        return Step(resting, [member._replace(new_since=None) for member in members], sends)

    staying = {member.incident.id for member in (*is_open, *missed)}
    members = [member for member in members if member.incident.id in staying]
    if group.since and is_open:
        group, follow_ups, follow_at = _follow_up(group, audible, now)
        sends += follow_ups
        due.append(follow_at)
    if is_open and (group.since or group.values is None):
        due.append(max(member.incident.ends_at for member in is_open))
    if any(member.new_since and member.incident.id in muted for member in members):
        due.append(now + _WHILE_MUTED)
    return Step(group._replace(due_at=min(due, default=now + _WHILE_MUTED)), members, sends)


def compose(group: Group, send: Send, now: float) -> Message:
    worst = max(send.members, key=lambda member: member.incident.level)
    started_at = min(member.incident.opened_at for member in send.members)
    news = replace(worst.message, id=text.new_id(now), accepted_at=now, event=send.event)
    news = replace(news, started_at=started_at, severity=NAMES[send.level])
    if group.values is None:
        return news
    messages = [member.message for member in send.members]
    subject = text.fit(", ".join(f"{k}={v}" for k, v in group.values.items() if v), text.SUBJECT)
    news = replace(news, key=group.key, subject=subject)
    if len(messages) == 1:
        return news if worst.incident.is_open(now) else replace(news, note="over")
    kinds = ", ".join(sorted({message.kind for message in messages}))
    where = ", ".join(v for k, v in group.values.items() if v and k not in ("kind", "severity"))
    lines = [
        f"[{member.message.severity}] {text.fit(member.message.title, 200)}"
        + ("" if member.incident.is_open(now) else " (over)")
        for member in send.members
    ]
    shared = set.intersection(*(set(message.labels.items()) for message in messages))
    return replace(
        news,
        title=text.fit(f"{len(messages):,} alerts: {kinds}{where and f' ({where})'}", text.TITLE),
        body=listing(lines),
        labels=dict(sorted(shared)),
        note="",
    )


def _news_at(group: Group, news: Sequence[Member]) -> float:
    """New members wait for others, and for `group_interval` too unless they are more severe."""
    gathered_at = min(member.new_since or 0 for member in news) + group.route.group_wait
    if group.sent_at is None or any(member.incident.level > group.level for member in news):
        return gathered_at
    return max(gathered_at, group.sent_at + group.route.group_interval)


def _follow_up(
    group: Group, audible: Sequence[Member], now: float
) -> tuple[Group, list[Send], float]:
    """The reminder and escalation steps that are due, and when the next is."""
    route, sends = group.route, []
    if group.acked_until > now:
        return group, [], group.acked_until
    if group.acked_by:  # The acknowledgement has lapsed, or the incident has got worse.
        group = group._replace(since=now, reminded_at=now, steps=0, acked_by=None)

    def remind_at() -> float:
        return max(group.sent_at or 0, group.reminded_at) + (route.remind or math.inf)

    def escalate_at() -> float:
        steps = route.escalate[group.steps :]
        return (group.since or now) + steps[0].after if steps else math.inf

    if not audible:  # Muting postpones them.
        return group, [], max(min(remind_at(), escalate_at()), now + _WHILE_MUTED)
    if remind_at() <= now:
        taken = [name for each in route.escalate[: group.steps] for name in each.channels]
        sends.append(
            Send("reminder", list(dict.fromkeys([*route.channels, *taken])), group.level, audible)
        )
        group = group._replace(reminded_at=now)
    while escalate_at() <= now:
        taking = route.escalate[group.steps]
        sends.append(Send("escalation", taking.channels, group.level, audible))
        # After a step that was postponed, its people still get their time before the next.
        group = group._replace(steps=group.steps + 1, since=now - taking.after)
    return group, sends, min(remind_at(), escalate_at())
