"""Alerts of a heartbeat kind are never sent. Only when each was last heard is kept."""

from collections.abc import Sequence
from functools import partial

import sqlalchemy as sa

from alerts.policy import Draft
from alerts.store.tables import heartbeats
from onebeat.ledger.prepared import Prepared, among, listed
from onebeat.ledger.schema import Row, replace

_SAVE = Prepared(partial(replace, table=heartbeats))
_FORGET = Prepared(
    heartbeats.delete().where(among(heartbeats.c.key, "keys")).returning(heartbeats.c.key)
)


def note(db: sa.Connection, drafts: Sequence[Draft]) -> None:
    """The next is expected within the kind's window, or by the `endsAt` that Prometheus gave."""
    rows = []
    for draft in drafts:
        message, now = draft.message, draft.message.accepted_at
        expires_at = (draft.source and draft.source.expires_at) or now + draft.window
        named = {"key": message.key, "kind": message.kind, "subject": message.subject}
        rows.append({**named, "seen_at": now, "expires_at": expires_at})
    _SAVE.run(db, *rows)


def expired(db: sa.Connection, now: float) -> Sequence[Row]:
    return db.execute(heartbeats.select().where(heartbeats.c.expires_at < now)).all()


def forget(db: sa.Connection, keys: Sequence[str]) -> list[str]:
    """Expect these no more. Returns those that were expected."""
    return [row.key for row in _FORGET.rows(db, {"keys": listed(keys)})]
