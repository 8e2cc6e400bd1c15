"""The transaction that accepts alerts: it opens their windows and queues their deliveries."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sqlalchemy as sa

from alerts import repeats, silences
from alerts.alert import Outcome, Raised, Reason
from alerts.message import Message
from alerts.tables import UNFINISHED, alerts, deliveries, windows
from onebeat.claims import Hold
from onebeat.ledger.prepared import Prepared, among, listed
from onebeat.ledger.schema import Row, upsert

RETRY_FOR = 24 * 3600.0


@dataclass(slots=True)
class Draft:
    """An alert that Redis did not turn away, ready to be written."""

    raised: Raised
    message: Message
    channels: Sequence[str]
    replica: str
    due_at: float
    delivered: dict[str, float] = field(default_factory=dict)
    """The channels that took it, and when, while the ledger was down."""


class Verdict(NamedTuple):
    outcome: Outcome
    window: Hold | None = None


def record(db: sa.Connection, drafts: Sequence[Draft], now: float) -> dict[str, Verdict]:
    """The verdict for each key. Keys are taken in order, so that two batches cannot deadlock."""
    drafts = sorted(drafts, key=lambda draft: draft.raised.key)
    verdicts = _seen_before(db, drafts)
    verdicts |= _silenced(db, [d for d in drafts if d.raised.key not in verdicts], now)
    if rest := [draft for draft in drafts if draft.raised.key not in verdicts]:
        verdicts |= _open_windows(db, rest)
    for draft in drafts:
        for channel, at in draft.delivered.items():
            mine = (
                deliveries.c.alert_id == draft.message.id,
                deliveries.c.key == draft.message.key,
                deliveries.c.channel == channel,
            )
            done = {
                "state": "delivered",
                "finished_at": at,
                "replica": draft.replica,
                "token": None,
            }
            db.execute(deliveries.update().where(*mine, UNFINISHED).values(done))
    return verdicts


def alert_row(
    message: Message,
    ends_at: float,
    previous_id: str | None,
    reason: Reason,
    replica: str,
    repeats: int,
) -> dict[str, Any]:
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
        "accepted_at": message.accepted_at,
        "ends_at": ends_at,
        "previous_id": previous_id,
        "reason": reason,
        "replica": replica,
        "repeats": repeats,
    }


def delivery_row(message: Message, channel: str, due_at: float) -> dict[str, Any]:
    urgent = message.severity == "P0"
    return {
        "alert_id": message.id,
        "key": message.key,
        "channel": channel,
        "is_resolve": message.resolved,
        "urgent": urgent,
        "overtakes": urgent and not message.resolved,
        "state": "pending",
        "due_at": due_at,
        "expires_at": message.accepted_at + RETRY_FOR,
        "failures": 0,
    }


def message_of(row: Row, repeats: int = 0) -> Message:
    """The message of a row that begins with the columns of `MESSAGE`."""
    alert_id, key, kind, subject, severity, title, at, body, labels, resolved, closes = row[:11]
    labels = {} if labels == "{}" else json.loads(labels)
    closes = tuple(json.loads(closes)) if closes else ()
    return Message(
        alert_id,
        key,
        kind,
        subject,
        severity,
        title,
        at,
        body,
        labels,
        bool(resolved),
        repeats,
        closes,
    )


MESSAGE = alerts.c[
    "id", "key", "kind", "subject", "severity", "title", "accepted_at", "body", "labels",
    "is_resolve", "closes",
]  # fmt: skip
ADD_ALERTS, ADD_DELIVERIES = Prepared(alerts.insert()), Prepared(deliveries.insert().inline())


def _seen_before(db: sa.Connection, drafts: Sequence[Draft]) -> dict[str, Verdict]:
    named = [draft.message for draft in drafts if draft.raised.alert.id]
    if not named:
        return {}
    seen = {row.id for row in _SEEN.rows(db, {"ids": listed([message.id for message in named])})}
    verdicts = {}
    for message in named:
        if message.id in seen:
            verdicts[message.key] = Verdict(Outcome("duplicate", message.id))
        seen.add(message.id)
    return verdicts


def _silenced(db: sa.Connection, drafts: Sequence[Draft], now: float) -> dict[str, Verdict]:
    verdicts, held = {}, []
    for silence in silences.active(db, now):
        for draft in drafts:
            message = draft.message
            if message.key not in verdicts and not draft.delivered and silence.holds(message):
                verdicts[message.key] = Verdict(Outcome("silenced", silence.id, silence.reason))
                held.append((message, silence.id, draft.raised.times))
    if held:
        silences.note_held(db, held, now)
    return verdicts


def _open_windows(db: sa.Connection, drafts: Sequence[Draft]) -> dict[str, Verdict]:
    wanted = [
        {
            "key": draft.raised.key,
            "alert_id": draft.message.id,
            "level": draft.raised.level,
            "opened_at": draft.message.accepted_at,
            "ends_at": draft.message.accepted_at + draft.raised.window,
            "firing": True,
        }
        for draft in drafts
    ]
    standing = {row.key: row for row in _OPEN.rows(db, *wanted)}
    if taken := [draft.raised.key for draft in drafts if draft.raised.key not in standing]:
        standing |= {row.key: row for row in _WINDOWS.rows(db, {"keys": listed(taken)})}

    verdicts, rows, queued, repeated = {}, [], [], {}
    for draft in drafts:
        raised, message, window = draft.raised, draft.message, standing[draft.raised.key]
        hold, opened = Hold(*window[:4]), window.alert_id == message.id
        if opened or raised.forced or draft.delivered:
            verdicts[raised.key] = Verdict(Outcome("accepted", message.id), hold)
            previous_id = window.previous_id if opened else None
            ends_at = message.accepted_at + raised.window
            rows.append(
                alert_row(
                    message, ends_at, previous_id, raised.reason, draft.replica, raised.times - 1
                )
            )
            queued += [delivery_row(message, channel, draft.due_at) for channel in draft.channels]
        else:
            verdicts[raised.key] = Verdict(Outcome("duplicate", hold.holder), hold)
            repeated[hold.holder] = raised.times
    if urgent := [row["key"] for row in rows if row["severity"] == "P0"]:
        _HURRY.run(db, {"keys": listed(urgent)})
    ADD_ALERTS.run(db, *rows)
    ADD_DELIVERIES.run(db, *queued)
    if repeated:
        repeats.add(db, repeated)
    return verdicts


def _open(dialect: str) -> Any:
    """Takes each key unless its window is still open and at least as severe."""
    insert = upsert(dialect, windows)
    old, new = windows.c, insert.excluded
    changes = {name: new[name] for name in ("alert_id", "level", "opened_at", "ends_at", "firing")}
    return insert.on_conflict_do_update(
        index_elements=["key"],
        set_=changes | {"previous_id": old.alert_id},
        where=(old.ends_at <= new.opened_at) | (old.level < new.level) | ~old.firing,
    ).returning(*_WINDOW)


_WINDOW = windows.c["key", "level", "alert_id", "ends_at", "previous_id"]
_SEEN = Prepared(sa.select(alerts.c.id).where(among(alerts.c.id, "ids")))
_OPEN = Prepared(_open)
_WINDOWS = Prepared(sa.select(*_WINDOW).where(among(windows.c.key, "keys")))

# A P0 must follow a resolve of its key, or the resolve would end it. So that goes first, now.
_resolving = sa.select(deliveries.c.key).where(
    UNFINISHED, deliveries.c.is_resolve, among(deliveries.c.key, "keys")
)
_HURRY = Prepared(
    deliveries.update()
    .where(UNFINISHED, deliveries.c.key.in_(_resolving.correlate(None)))
    .values(
        urgent=True, due_at=sa.case((deliveries.c.token.is_(None), 0), else_=deliveries.c.due_at)
    )
)
