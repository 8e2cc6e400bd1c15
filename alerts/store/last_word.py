"""Two stores send side by side, so a channel may get a key's messages in the wrong order."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from alerts import text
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
    true_words, last_words = dict[tuple[str, str], Any](), {}
    for row in sorted(_WORDS.rows(db, {"keys": listed(keys)}), key=_worst_arrival):
        place = row.key, row.channel
        last_words[place], best = row, true_words.get(place)
        is_outdated = best and row.resolved_at and not best.resolved_at
        if row.is_resolve != row.firing and not is_outdated:
            true_words[place] = row
    for (key, channel), truth in true_words.items():
        if (last := last_words[key, channel]).is_resolve == truth.is_resolve:
            continue
        is_untried = last.is_resolve and not (last.finished_at or last.token)
        if is_untried and cancel(db, [last.delivery], "the alert fires again", now):
            ended_by_it = alerts.c.key == key, alerts.c.resolved_at == last.accepted_at
            db.execute(alerts.update().where(*ended_by_it).values(resolved_at=None))
        else:
            again = replace(messages.read(truth), id=text.new_id(now), accepted_at=now)
            outgoing = Outgoing(
                again, [channel], "resolve" if again.resolved else "reopened", replica
            )
            messages.enqueue(db, [outgoing._replace(incident_id=truth.incident_id)])


def _worst_arrival(row: Any) -> float:
    """A message that is true may have arrived as its attempt began, and any other as it ended."""
    is_true, has_begun = row.is_resolve != row.firing, row.finished_at or row.token
    return float((is_true and has_begun and row.leased_at) or row.finished_at or math.inf)


_RESOLVED = Prepared(
    sa.select(alerts.c.key).where(among(alerts.c.key, "keys"), alerts.c.is_resolve).distinct()
)
_WORDS = Prepared(
    sa.select(*messages.COLUMNS, *deliveries.c["channel", "leased_at", "finished_at", "token"])
    .add_columns(deliveries.c.id.label("delivery"), *alerts.c["resolved_at", "incident_id"])
    .add_columns(windows.c.firing)
    .join_from(alerts, deliveries, deliveries.c.alert_id == alerts.c.id)
    .join(windows, windows.c.key == alerts.c.key)
    .where(among(alerts.c.key, "keys"), alerts.c.event == "firing")
    .where(deliveries.c.state.in_(["pending", "delivered", "digested"]))
    .order_by(deliveries.c.id)
)
