"""A message as a row of `alerts`, with a row of `deliveries` for each of its channels."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from alerts.alert import P0, Reason
from alerts.message import Message
from alerts.policy import RETRY_FOR
from alerts.store.tables import alerts, deliveries
from onebeat.ledger.prepared import Prepared
from onebeat.severities import LEVELS

COLUMNS = alerts.c[
    "id", "key", "kind", "subject", "severity", "title", "accepted_at", "body", "labels",
    "is_resolve", "closes", "details", "event",
]  # fmt: skip
_DETAILS = ("by", "note", "severities", "started_at")
_ADD_ALERTS, _ADD_DELIVERIES = Prepared(alerts.insert()), Prepared(deliveries.insert().inline())


class Outgoing(NamedTuple):
    message: Message
    channels: Sequence[str]
    reason: Reason
    replica: str
    window: float = 0
    previous_id: str | None = None
    repeats: int = 0
    incident_id: str | None = None


def enqueue(db: sa.Connection, outgoing: Sequence[Outgoing]) -> None:
    _ADD_ALERTS.run(db, *map(_alert_row, outgoing))
    add_deliveries(db, [(each.message, name) for each in outgoing for name in each.channels])


def add_deliveries(db: sa.Connection, wanted: Iterable[tuple[Message, str]]) -> None:
    _ADD_DELIVERIES.run(db, *(_delivery_row(message, channel) for message, channel in wanted))


def read(row: Sequence[Any], **more: Any) -> Message:
    """The message of a row that begins with `COLUMNS`."""
    *plain, labels, resolved, closes, details, more["event"] = row[: len(COLUMNS)]
    more["started_at"] = plain[6]  # Unless its incident is older, that opened as it was accepted.
    if details:
        more |= json.loads(details)
        more["severities"] = tuple(more.get("severities", ()))
    more["labels"] = {} if labels == "{}" else json.loads(labels)
    more["resolved"], more["closes"] = bool(resolved), tuple(json.loads(closes)) if closes else ()
    return Message(*plain, **more)


def _alert_row(outgoing: Outgoing) -> dict[str, Any]:
    message = outgoing.message
    details = {name: value for name in _DETAILS if (value := getattr(message, name))}
    return {
        "id": message.id,
        "key": message.key,
        "kind": message.kind,
        "subject": message.subject,
        "severity": message.severity,
        "title": message.title,
        "body": message.body,
        "labels": json.dumps(message.labels) if message.labels else "{}",
        "is_resolve": message.resolved,
        "closes": json.dumps(message.closes) if message.closes else None,
        "details": json.dumps(details) if details else None,
        "event": message.event,
        "incident_id": outgoing.incident_id,
        "accepted_at": message.accepted_at,
        "ends_at": message.accepted_at + outgoing.window,
        "previous_id": outgoing.previous_id,
        "reason": outgoing.reason,
        "replica": outgoing.replica,
        "repeats": outgoing.repeats,
    }


def _delivery_row(message: Message, channel: str) -> dict[str, Any]:
    level = LEVELS[message.severity]
    return {
        "alert_id": message.id,
        "key": message.key,
        "kind": message.kind,
        "level": level,
        "channel": channel,
        "is_resolve": message.resolved,
        "urgent": level == P0,
        "overtakes": level == P0 and message.event == "firing" and not message.resolved,
        "state": "pending",
        "due_at": 0,  # At once, by any replica's clock.
        "expires_at": message.accepted_at + RETRY_FOR,
        "failures": 0,
    }
