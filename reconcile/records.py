"""What operators read and change in the ledger: the audit, and a stopped pass."""

from typing import Any

import sqlalchemy as sa

from onebeat.ledger import Ledger
from reconcile.tables import changes, missing


def approve(ledger: Ledger) -> int:
    """Let the sandboxes that stopped the last pass, and no others, past the guard. How many."""
    update = sa.update(missing).where(~missing.c.approved).values(approved=True)
    return ledger.write(lambda db: db.execute(update).rowcount)


def audit(ledger: Ledger, limit: int = 50) -> list[dict[str, Any]]:
    """The latest writes to the user's table, newest first."""
    query = sa.select(changes).order_by(changes.c.id.desc()).limit(limit)
    return ledger.read(lambda db: [dict(row) for row in db.execute(query).mappings()])


def prune(db: sa.Connection, before: float, limit: int) -> int:
    old = sa.select(changes.c.id).where(changes.c.at < before).limit(limit)
    return db.execute(sa.delete(changes).where(changes.c.id.in_(old))).rowcount
