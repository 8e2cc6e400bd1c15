"""Stored silences, and what each has held back."""

import json
from collections.abc import Sequence
from dataclasses import astuple
from functools import lru_cache

import sqlalchemy as sa

from alerts.message import Message
from alerts.silences import Matcher, Silence
from alerts.store.tables import silenced, silences
from onebeat.ledger.prepared import Prepared
from onebeat.ledger.schema import upsert

_ENDING_AFTER = Prepared(silences.select().where(silences.c.ends_at > sa.bindparam("moment")))


def save(db: sa.Connection, silence: Silence) -> None:
    matchers = json.dumps([astuple(matcher) for matcher in silence.matchers])
    db.execute(silences.insert(), vars(silence) | {"matchers": matchers})


def end(db: sa.Connection, silence_id: str, now: float) -> bool:
    """End a silence now. Returns False if there is none with this id that has yet to end."""
    mine = silences.c.id == silence_id, silences.c.ends_at > now
    return db.execute(silences.update().where(*mine).values(ends_at=now)).rowcount > 0


def ending_after(db: sa.Connection, moment: float) -> list[Silence]:
    return [
        Silence(row.id, _matchers(row.matchers), row.reason, row.author, row.starts_at, row.ends_at)
        for row in _ENDING_AFTER.rows(db, {"moment": moment})
    ]


def active(db: sa.Connection, now: float) -> list[Silence]:
    return [silence for silence in ending_after(db, now) if silence.starts_at <= now]


def note_held(db: sa.Connection, held: Sequence[tuple[Message, str, int]], now: float) -> None:
    """Count each (message, silence id, times), for `onebeat why`."""
    insert = upsert(db.dialect.name, silenced)
    again = {"times": silenced.c.times + insert.excluded.times, "last_at": now}
    rows: dict[tuple[str, str], dict[str, object]] = {}
    for m, silence_id, times in held:
        words = {"key": m.key, "kind": m.kind, "subject": m.subject, "title": m.title}
        count = {"silence_id": silence_id, "times": times, "first_at": now, "last_at": now}
        rows[m.key, silence_id] = {**words, **count}
    either = insert.on_conflict_do_update(index_elements=["key", "silence_id"], set_=again)
    db.execute(either, [rows[key] for key in sorted(rows)])


@lru_cache(maxsize=4096)
def _matchers(stored: str) -> tuple[Matcher, ...]:
    return tuple(Matcher(*fields) for fields in json.loads(stored))
