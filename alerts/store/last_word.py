"""Two stores send side by side, so a channel may get a key's messages in the wrong order."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from alerts import text
from alerts.alert import Reason
from alerts.store import admission, messages
from alerts.store.deliveries import cancel
from alerts.store.messages import Outgoing
from alerts.store.tables import alerts, deliveries, windows
from onebeat.ledger.prepared import Prepared, among, listed


def at_stake(db: sa.Connection, keys: Collection[str]) -> list[str]:
    """Those of `keys` that have had a resolve. Any order of the others' messages is true."""
    rows = _RESOLVED.rows(db, {"keys": listed(list(keys))}) if keys else []
    return sorted(row.key for row in rows)


def keep_true(db: sa.Connection, keys: Sequence[str], now: float, replica: str) -> None:
    """See that each channel ends on firing if the key fires, and on resolved if it does not."""
    if not admission.lock_windows(db, keys):
        return
    stories = defaultdict(list)
    for row in sorted(_WORDS.rows(db, {"keys": listed(keys)}), key=_worst_arrival):
        stories[row.key, row.channel].append(row)
    for (_, channel), story in stories.items():
        if not (true_words := [row for row in story if _is_true(row)]):
            continue
        while not _is_true(story[-1]) and _withdraw(db, story[-1], now):
            story.pop()
        if not _is_true(story[-1]):
            truth = max(reversed(true_words), key=lambda row: not row.resolved_at)
            again = replace(messages.read(truth), id=text.new_id(now), accepted_at=now)
            reason: Reason = "resolve" if again.resolved else "reopened"
            outgoing = Outgoing(again, [channel], reason, replica, incident_id=truth.incident_id)
            messages.enqueue(db, [outgoing])


def _is_true(row: Any) -> bool:
    return bool(row.is_resolve != row.firing)


def _withdraw(db: sa.Connection, row: Any, now: float) -> bool:
    """Cancel a resolve that still waits, which leaves the alerts that it ended unresolved."""
    waits = row.is_resolve and not (row.finished_at or row.token)
    if not (waits and cancel(db, [row.delivery], "the alert fires again", now)):
        return False
    ended_by_it = alerts.c.key == row.key, alerts.c.resolved_at == row.accepted_at
    db.execute(alerts.update().where(*ended_by_it).values(resolved_at=None))
    return True


def _worst_arrival(row: Any) -> float:
    """A message that is true may have arrived as its attempt began, and any other as it ended."""
    has_begun = row.finished_at or row.token
    return float((_is_true(row) and has_begun and row.began_at) or row.finished_at or math.inf)


_RESOLVED = Prepared(
    sa.select(alerts.c.key).where(among(alerts.c.key, "keys"), alerts.c.is_resolve).distinct()
)
_WORDS = Prepared(
    sa.select(*messages.COLUMNS, *deliveries.c["channel", "began_at", "finished_at", "token"])
    .add_columns(deliveries.c.id.label("delivery"), *alerts.c["resolved_at", "incident_id"])
    .add_columns(windows.c.firing)
    .join_from(alerts, deliveries, deliveries.c.alert_id == alerts.c.id)
    .join(windows, windows.c.key == alerts.c.key)
    .where(among(alerts.c.key, "keys"), alerts.c.event == "firing")
    .where(deliveries.c.state.in_(["pending", "delivered", "digested"]))
    .order_by(deliveries.c.id)
)
