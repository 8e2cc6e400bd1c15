"""Silences: for a while, the alerts that match are held back and open no window."""

import json
import re
import time
import uuid
from collections.abc import Sequence
from dataclasses import astuple, dataclass

import sqlalchemy as sa

from alerts import tables, text
from alerts.message import Message
from onebeat.ledger.prepared import Prepared
from onebeat.ledger.schema import Row, upsert

_MOST_MATCHERS = 100
_NONE_STANDS_FOR = 0.02


@dataclass(frozen=True)
class Matcher:
    """A condition on `kind` (or `alertname`), `subject`, `severity` or a label."""

    name: str
    value: str
    regex: bool = False
    equal: bool = True

    def __str__(self) -> str:
        operator = ("!=", "=", "!~", "=~")[2 * self.regex + self.equal]
        return f"{self.name}{operator}{self.value}"

    def matches(self, message: Message) -> bool:
        own = {
            "kind": message.kind,
            "alertname": message.kind,
            "subject": message.subject,
            "severity": message.severity,
        }
        known = (own.get(self.name), message.labels.get(self.name))
        values = [value for value in known if value is not None] or [""]
        if self.regex:
            return any(re.fullmatch(self.value, value) for value in values) == self.equal
        return (self.value in values) == self.equal


@dataclass(frozen=True)
class Silence:
    id: str
    matchers: tuple[Matcher, ...]
    reason: str
    author: str
    starts_at: float
    ends_at: float

    def holds(self, message: Message) -> bool:
        if message.severity == "P0" and Matcher("severity", "P0") not in self.matchers:
            return False
        return all(matcher.matches(message) for matcher in self.matchers)


def new(
    matchers: Sequence[Matcher], reason: str, author: str, starts_at: float, ends_at: float
) -> Silence:
    """A silence to `save`. Raises ValueError for one that makes no sense."""
    if not 0 < len(matchers) <= _MOST_MATCHERS:
        raise ValueError(f"a silence needs 1 to {_MOST_MATCHERS} conditions")
    if not ends_at > starts_at:
        raise ValueError("a silence must end after it starts")
    if not reason.strip():
        raise ValueError("a silence needs a reason")
    reason, author = text.fit(reason, text.TITLE), text.fit(author, text.LABEL_NAME)
    return Silence(
        str(uuid.uuid4()), tuple(map(_tidy, matchers)), reason, author, starts_at, ends_at
    )


def save(db: sa.Connection, silence: Silence) -> None:
    matchers = json.dumps([astuple(matcher) for matcher in silence.matchers])
    db.info["unsilenced_until"] = 0
    db.execute(tables.silences.insert(), vars(silence) | {"matchers": matchers})


def end(db: sa.Connection, silence_id: str, now: float) -> bool:
    """End a silence now. Returns False if there is none with this id that has yet to end."""
    mine = tables.silences.c.id == silence_id, tables.silences.c.ends_at > now
    return db.execute(tables.silences.update().where(*mine).values(ends_at=now)).rowcount > 0


_ENDING_AFTER = Prepared(
    tables.silences.select().where(tables.silences.c.ends_at > sa.bindparam("moment"))
)


def ending_after(db: sa.Connection, moment: float) -> list[Silence]:
    return [_read(row) for row in _ENDING_AFTER.rows(db, {"moment": moment})]


def active(db: sa.Connection, now: float) -> list[Silence]:
    """In a stream of alerts, "there is none" is believed for a moment. That errs toward sending."""
    if time.monotonic() < db.info.get("unsilenced_until", 0):
        return []
    found = ending_after(db, now)
    db.info["unsilenced_until"] = 0 if found else time.monotonic() + _NONE_STANDS_FOR
    return [silence for silence in found if silence.starts_at <= now]


def note_held(db: sa.Connection, held: Sequence[tuple[Message, str, int]], now: float) -> None:
    """Count each (message, silence id, times), for `onebeat why`."""
    insert = upsert(db.dialect.name, tables.silenced)
    again = {"times": tables.silenced.c.times + insert.excluded.times, "last_at": now}
    db.execute(
        insert.on_conflict_do_update(index_elements=["key", "silence_id"], set_=again),
        [
            {"key": m.key, "kind": m.kind, "subject": m.subject, "title": m.title}
            | {"silence_id": silence_id, "times": times, "first_at": now, "last_at": now}
            for m, silence_id, times in held
        ],
    )


def _tidy(matcher: Matcher) -> Matcher:
    name, value, regex, equal = astuple(matcher)
    if not name or max(len(name), len(value)) > text.LABEL_VALUE:
        raise ValueError(f"a condition needs a name, and at most {text.LABEL_VALUE} characters")
    if regex:
        try:
            re.compile(value)
        except re.error as error:
            raise ValueError(f"{value!r} is not a regular expression: {error}") from None
    elif name == "severity" and re.fullmatch("p[0-3]", value):
        value = value.upper()
    return Matcher(name, value, regex, equal)


def _read(row: Row) -> Silence:
    matchers = tuple(Matcher(*fields) for fields in json.loads(row.matchers))
    return Silence(row.id, matchers, row.reason, row.author, row.starts_at, row.ends_at)
