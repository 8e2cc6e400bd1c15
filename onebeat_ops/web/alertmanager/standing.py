"""For a source that keeps repeating an event for as long as it stands, as Prometheus does."""

from collections.abc import Sequence
from functools import partial

import sqlalchemy as sa

from alerts.outbox import LEDGER_DEADLINE
from alerts.pipeline import BATCH
from alerts.store.tables import alerts, windows
from onebeat.batches import batched
from onebeat.ledger.prepared import Prepared, among, listed
from onebeat.runtime import Runtime

_FIRING = Prepared(
    sa.select(windows.c.key, windows.c.alert_id, alerts.c.accepted_at).where(
        among(windows.c.key, "keys"), windows.c.firing, alerts.c.id == windows.c.alert_id
    )
)
_KEEP_OPEN = Prepared(
    windows.update()
    .where(windows.c.key == sa.bindparam("own"), windows.c.alert_id == sa.bindparam("event"))
    .where(windows.c.firing, windows.c.ends_at < sa.bindparam("until"))
    .values(ends_at=sa.bindparam("until"))
)


def firing(runtime: Runtime, keys: Sequence[str]) -> dict[str, tuple[str, float]]:
    """For each of `keys` that is firing, its alert's id and when that was accepted."""
    rows = runtime.ledger.read(lambda db: _FIRING.rows(db, {"keys": listed(keys)}), LEDGER_DEADLINE)
    return {key: (alert_id, accepted_at) for key, alert_id, accepted_at in rows}


def keep_open(runtime: Runtime, ends: Sequence[tuple[str, str, float]]) -> None:
    """For each (key, alert id, time), make that alert's window last until then."""
    # In key order, as admission locks them.
    rows = [{"own": key, "event": event, "until": until} for key, event, until in sorted(ends)]
    for batch in batched(rows, BATCH):
        runtime.ledger.write(partial(_run, batch), LEDGER_DEADLINE)


def _run(rows: Sequence[dict[str, object]], db: sa.Connection) -> None:
    _KEEP_OPEN.run(db, *rows)
