"""GET /alerts and /alerts/groups: the open incidents, and what silences are holding back."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import flask
import sqlalchemy as sa
from flask import Response

from alerts import policy
from alerts.message import Message
from alerts.muting import Muter
from alerts.store import incidents, messages, muting, tables
from onebeat import runtime
from onebeat.settings import Settings
from onebeat_ops.web.alertmanager import filters
from onebeat_ops.web.alertmanager.wire import UNNAMED, labels_of, timestamp

MOST_LISTED = 10_000


class _Listed(NamedTuple):
    message: Message
    starts_at: float
    seen_at: float
    ends_at: float


def get_alerts() -> Response:
    return flask.jsonify([shown for _, shown in _wanted()])


def get_groups() -> Response:
    """A group for each channel and each set of `group_by` values, or else for each kind."""
    settings, is_receiver = runtime.current().settings, filters.receiver()
    groups = defaultdict(list)
    for message, shown in _wanted():
        for channel, labels in _groups_of(message, settings):
            if not is_receiver or is_receiver(channel):
                groups[labels, channel].append(shown)
    return flask.jsonify(
        [
            {"labels": dict(labels), "receiver": {"name": channel}, "alerts": alerts}
            for (labels, channel), alerts in sorted(groups.items())
        ]
    )


def _wanted() -> Iterator[tuple[Message, dict[str, Any]]]:
    """Each alert that the request asks for, and how the API shows it."""
    matchers, is_receiver = filters.matchers(), filters.receiver()
    active, silenced, inhibited = map(filters.wants, ("active", "silenced", "inhibited"))
    current = runtime.current()
    settings, now, read = current.settings, current.redis.fresh_now(), current.ledger.read
    silences, causes = read(lambda db: muting.load(db, settings.inhibits, now))
    muter = Muter(silences, settings.inhibits, causes)
    found = read(lambda db: {one.message.key: one for one in (*_held(db, now), *_firing(db, now))})
    for one in found.values():
        message = one.message
        if not all(matcher.matches(message) for matcher in matchers):
            continue
        channels = policy.channels_for(message, settings)
        if is_receiver and not any(map(is_receiver, channels)):
            continue
        silenced_by = [silence.id for silence in silences if silence.holds(message)]
        inhibited_by = [_fingerprint(cause[1])] if (cause := muter.cause(message)) else []
        if (silenced_by and not silenced) or (inhibited_by and not inhibited):
            continue
        if (is_muted := silenced_by or inhibited_by) or active:
            status = {"silencedBy": silenced_by, "inhibitedBy": inhibited_by, "mutedBy": []}
            more = {
                "receivers": [{"name": channel} for channel in channels],
                "status": {"state": "suppressed" if is_muted else "active", **status},
            }
            yield message, _shown(one, now) | more


def _firing(db: sa.Connection, now: float) -> Iterator[_Listed]:
    its = tables.incidents.c
    # A restart of Prometheus moves `starts_at` on.
    times = (
        sa.case((its.starts_at < its.opened_at, its.starts_at), else_=its.opened_at),
        its.seen_at,
    )
    query = sa.select(*messages.COLUMNS, *times, sa.func.coalesce(its.expires_at, its.ends_at))
    query = query.where(tables.alerts.c.id == its.alert_id, incidents.is_open(now))
    for row in db.execute(query.order_by(its.level.desc()).limit(MOST_LISTED)):
        yield _Listed(messages.read(row), *row[-3:])


def _held(db: sa.Connection, now: float) -> Iterator[_Listed]:
    """Alerts with no source open no incident under a silence. Their labels are in the subject."""
    held, silence = tables.silenced.c, tables.silences.c
    query = sa.select(tables.silenced, silence.ends_at).limit(MOST_LISTED)
    query = query.where(held.silence_id == silence.id, held.owed.is_not(None))
    for row in db.execute(query.where(silence.ends_at > now)):
        words = row.kind, row.subject, row.severity or "", row.title
        message = Message("", row.key, *words, row.first_at, labels=labels_of(row.subject))
        yield _Listed(message, row.first_at, row.last_at, row.ends_at)


def _groups_of(
    message: Message, settings: Settings
) -> set[tuple[str, tuple[tuple[str, str], ...]]]:
    def spelt(values: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
        named = {"alertname" if name == "kind" else name: text for name, text in values.items()}
        return tuple(sorted(pair for pair in named.items() if pair[1]))

    grouped = {
        (channel, spelt(values))
        for route, values in policy.groups_for(message, settings)
        if values is not None
        for channel in route.channels
    }
    others = set(policy.channels_for(message, settings)) - {channel for channel, _ in grouped}
    return grouped | {(channel, spelt({"kind": message.kind})) for channel in others}


def _shown(one: _Listed, now: float) -> dict[str, Any]:
    message = one.message
    own = {"severity": message.severity, "subject": message.subject}
    # A posted alert is shown with the labels that it came with, so that they can resolve it.
    labels = (labels_of(message.subject) or own) | dict(message.labels)
    if message.kind != UNNAMED:
        labels["alertname"] = message.kind
    annotations = {"summary": message.title, "description": message.body}
    if one.ends_at < now:
        annotations["stale"] = "Its source has fallen silent, and has not said that it is over."
    return {
        "fingerprint": _fingerprint(message),
        "labels": {name: text for name, text in labels.items() if text},
        "annotations": {name: text for name, text in annotations.items() if text},
        "startsAt": timestamp(one.starts_at),
        "updatedAt": timestamp(one.seen_at),
        "endsAt": timestamp(one.ends_at),
    }


def _fingerprint(message: Message) -> str:
    return hashlib.sha256(message.key.encode()).hexdigest()[:16]
