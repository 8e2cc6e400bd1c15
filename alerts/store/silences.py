"""Stored silences, and what each has held back."""

import json
from collections.abc import Sequence
from dataclasses import astuple
from functools import lru_cache
from typing import NamedTuple

import sqlalchemy as sa

from alerts.message import Message
from alerts.silences import Matcher, Silence
from alerts.store.tables import silenced, silences
from onebeat.ledger.prepared import Prepared, among, listed
from onebeat.ledger.schema import Row, upsert

_SUMMARISED_FOR = 24 * 3600
_ENDING_AFTER = Prepared(silences.select().where(silences.c.ends_at > sa.bindparam("moment")))
_OWE_NOTHING = Prepared(
    silenced.update()
    .where(among(silenced.c.key, "keys"), silenced.c.owed > 0)
    .values(owed=sa.null())
)


class Held(NamedTuple):
    message: Message
    silence_id: str
    times: int
    is_owed: bool
    """Whether to name it when the silence ends, since no source will raise it again."""


def save(db: sa.Connection, silence: Silence) -> None:
    """Unless one with its id is there already."""
    matchers = json.dumps([astuple(matcher) for matcher in silence.matchers])
    db.execute(
        upsert(db.dialect.name, silences).on_conflict_do_nothing(),
        vars(silence) | {"matchers": matchers},
    )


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


def note_held(db: sa.Connection, held: Sequence[Held], now: float) -> None:
    """For `onebeat why`, and for the summary at the silence's end."""
    if not held:
        return
    rows: dict[tuple[str, str], dict[str, object]] = {}
    for m, silence_id, times, is_owed in held:
        words = {"key": m.key, "kind": m.kind, "subject": m.subject, "title": m.title}
        count = {"silence_id": silence_id, "times": times, "first_at": now, "last_at": now}
        rows[m.key, silence_id] = {
            **words,
            **count,
            "severity": m.severity,
            "owed": 1 if is_owed else None,
        }
    insert = upsert(db.dialect.name, silenced)
    old, new = silenced.c, insert.excluded
    worst = sa.case((old.severity < new.severity, old.severity), else_=new.severity)
    again = {"times": old.times + new.times, "last_at": now, "severity": worst, "owed": new.owed}
    either = insert.on_conflict_do_update(index_elements=["key", "silence_id"], set_=again)
    db.execute(either, [rows[key] for key in sorted(rows)])


def note_resolved(db: sa.Connection, keys: Sequence[str]) -> None:
    _OWE_NOTHING.run(db, {"keys": listed(keys)})


def ended_owing(db: sa.Connection, now: float) -> Sequence[Row]:
    """The silences that have ended, and held alerts that nobody will raise again."""
    owes = sa.exists().where(silenced.c.silence_id == silences.c.id, silenced.c.owed.is_not(None))
    lately = silences.c.ends_at.between(now - _SUMMARISED_FOR, now)
    return db.execute(sa.select(*silences.c["id", "reason"]).where(lately, owes)).all()


def take_owed(db: sa.Connection, silence_id: str) -> Sequence[Row]:
    mine = silenced.c.silence_id == silence_id, silenced.c.owed.is_not(None)
    told = silenced.update().where(*mine).values(owed=None)
    return db.execute(told.returning(*silenced.c["severity", "title"])).all()


@lru_cache(maxsize=4096)
def _matchers(stored: str) -> tuple[Matcher, ...]:
    return tuple(Matcher(*fields) for fields in json.loads(stored))
