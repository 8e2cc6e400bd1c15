"""How often each probe has failed in a row, whichever replica ran it."""

from typing import Any

import sqlalchemy as sa

from alerts.store.tables import probes
from onebeat.ledger.schema import upsert


def count(db: sa.Connection, name: str, window: float, failed: bool, once: bool) -> int:
    """Record a result, and return the failures in a row. With `once`, a window counts once."""
    failures: Any = probes.c.failures + 1 if failed else 0
    if failed and once:
        is_counted = (probes.c.counted_window >= window) & (probes.c.failures > 0)
        failures = sa.case((is_counted, probes.c.failures), else_=failures)
    first = upsert(db.dialect.name, probes).values(
        name=name, failures=int(failed), counted_window=window
    )
    either = first.on_conflict_do_update(
        index_elements=[probes.c.name], set_={"failures": failures, "counted_window": window}
    )
    return int(db.execute(either.returning(probes.c.failures)).scalar_one())
