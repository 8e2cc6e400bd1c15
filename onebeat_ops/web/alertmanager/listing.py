"""GET /alerts: what is firing, and what silences are holding back."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import flask
from flask import Response, request

from alerts.message import Message
from alerts.store import silences
from onebeat import runtime as process
from onebeat.runtime import Runtime
from onebeat_ops import answers
from onebeat_ops.web.alertmanager.wire import filters, labels_of, pattern, timestamp

MOST_LISTED = 10_000


@dataclass(frozen=True)
class _Listed:
    message: Message
    ends_at: float
    channels: list[str]
    silenced_by: list[str]


def get_alerts() -> Response:
    runtime, matchers = process.current(), filters()
    receiver = pattern(request.args["receiver"]) if request.args.get("receiver") else None
    now = runtime.redis.fresh_now()
    found = {one.message.key: one for one in (*_held(runtime, now), *_firing(runtime, now))}
    return flask.jsonify(
        [
            _shown(one)
            for one in found.values()
            if request.args.get("silenced" if one.silenced_by else "active") != "false"
            and all(matcher.matches(one.message) for matcher in matchers)
            and (not receiver or any(map(receiver, one.channels)))
        ]
    )


def _firing(runtime: Runtime, now: float) -> Iterator[_Listed]:
    active = runtime.ledger.read(lambda db: silences.active(db, now))
    for a in answers.firing(runtime, MOST_LISTED).alerts:
        words = a.kind, a.subject, a.severity, a.title
        message = Message(a.id, a.key, *words, a.accepted_at, a.body, a.labels)
        holding = [silence.id for silence in active if silence.holds(message)]
        yield _Listed(message, max(a.ends_at, now), [d.channel for d in a.deliveries], holding)


def _held(runtime: Runtime, now: float) -> Iterator[_Listed]:
    """The ledger keeps no labels for these, but a posted alert's are in its subject."""
    for held in answers.silenced(runtime, limit=MOST_LISTED):
        if held.until and held.until > now:
            words = held.kind, held.subject, "", held.title
            message = Message("", held.key, *words, held.first_at, labels=labels_of(held.subject))
            yield _Listed(message, held.until, [], [held.silence_id])


def _shown(one: _Listed) -> dict[str, Any]:
    message = one.message
    own = {"severity": message.severity, "subject": message.subject}
    # A posted alert is shown with the labels that it came with, so that they can resolve it.
    labels = (labels_of(message.subject) or own) | dict(message.labels)
    annotations = {"summary": message.title, "description": message.body}
    return {
        "fingerprint": hashlib.sha256(message.key.encode()).hexdigest()[:16],
        "labels": {name: text for name, text in labels.items() if text}
        | {"alertname": message.kind},
        "annotations": {name: text for name, text in annotations.items() if text},
        "startsAt": timestamp(message.accepted_at),
        "updatedAt": timestamp(message.accepted_at),
        "endsAt": timestamp(one.ends_at),
        "receivers": [{"name": channel} for channel in one.channels],
        "status": {
            "state": "suppressed" if one.silenced_by else "active",
            "silencedBy": one.silenced_by,
            "inhibitedBy": [],
        },
    }
