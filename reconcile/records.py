"""What operators read and change in the ledger: the audit, and a stopped pass."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from onebeat.ledger import Ledger
from onebeat.ledger.prepared import among, listed
from reconcile.tables import changes, missing


def stopped(db: sa.Connection) -> list[str]:
    """The missing sandboxes that stopped the last pass, and wait for approval."""
    return sorted(db.scalars(sa.select(missing.c.sandbox_id).where(~missing.c.approved)))


def digest(sandbox_ids: Sequence[str]) -> str:
    return hashlib.sha256(json.dumps(sorted(sandbox_ids)).encode()).hexdigest()


def approve(ledger: Ledger, seen: str | None = None) -> int:
    """Let the sandboxes that stopped the last pass, and no others, past the guard. How many.

    Raises LookupError if `seen` is given, and is not the `digest` of those sandboxes.
    """

    def work(db: sa.Connection) -> int:
        waiting = stopped(db)
        if waiting and seen not in (None, digest(waiting)):
            raise LookupError("the missing sandboxes have changed since; look at them again")
        update = sa.update(missing).where(among(missing.c.sandbox_id, "ids"))
        db.execute(update.values(approved=True), {"ids": listed(waiting)})
        return len(waiting)

    return ledger.write(work)


def audit(ledger: Ledger, limit: int = 50) -> list[dict[str, Any]]:
    """The latest writes to the user's table, newest first."""
    query = sa.select(changes).order_by(changes.c.id.desc()).limit(limit)
    return ledger.read(lambda db: [dict(row) for row in db.execute(query).mappings()])


def prune(db: sa.Connection, before: float, limit: int) -> int:
    old = sa.select(changes.c.id).where(changes.c.at < before).limit(limit)
    return db.execute(sa.delete(changes).where(changes.c.id.in_(old))).rowcount
