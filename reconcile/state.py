"""What one pass leaves in the ledger for the next.

A pass goes on without the ledger. It then recalls nothing, so it finds no sandbox gone.
"""

import json
import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any, TypeVar

import sqlalchemy as sa

from onebeat.batches import batched
from onebeat.errors import Unavailable
from onebeat.ledger.schema import replace, upsert
from onebeat.runtime import Runtime
from reconcile.report import Change
from reconcile.tables import changes, listings, missing

T = TypeVar("T")

log = logging.getLogger(__name__)
_BATCH = 2000


class ReconcileState:
    """With `frozen`, as in a preview, it recalls and keeps nothing new."""

    def __init__(self, runtime: Runtime, frozen: bool) -> None:
        self._runtime, self._frozen = runtime, frozen
        self._lapse_key = runtime.redis.key("reconcile:lapse")
        self._lapsed = False

    def last_listing(self) -> tuple[int, list[float]] | None:
        """Its length, and where to split the next."""
        last = self._read(lambda db: db.execute(sa.select(listings)).first())
        return (last.sandboxes, json.loads(last.splits)) if last else None

    def keep_listing(self, sandboxes: int, splits: Sequence[float]) -> None:
        row = {"id": 1, "sandboxes": sandboxes, "splits": json.dumps(splits)}
        self._write([row], lambda db: replace(db.dialect.name, listings))

    def expected(self, still_missing: Callable[[str], bool]) -> dict[str, float | None]:
        """The missing sandboxes that are past the guard, each with the time of its first 404.

        Forgets those that are not `still_missing`.
        """
        rows = self._read(lambda db: db.execute(sa.select(missing)).all()) or []
        self.forget([row.sandbox_id for row in rows if not still_missing(row.sandbox_id)])
        lapse = 0.0
        with suppress(Unavailable):
            lapse = float(self._runtime.redis.call("GET", self._lapse_key) or 0) if rows else 0
        return {
            name: since if since and since > lapse else None
            for name, approved, since in rows
            if approved and still_missing(name)
        }

    def keep_missing(self, sandbox_ids: Collection[str], since: float) -> None:
        rows = [
            {"sandbox_id": one, "approved": True, "since": since} for one in sorted(sandbox_ids)
        ]
        self._write(rows, lambda db: replace(db.dialect.name, missing))

    def keep_stopped(self, sandbox_ids: Collection[str]) -> None:
        """Note which sandboxes an operator's approval would be for."""
        self._write(
            [{"sandbox_id": one, "approved": False} for one in sorted(sandbox_ids)],
            lambda db: upsert(db.dialect.name, missing).on_conflict_do_nothing(),
        )

    def forget(self, sandbox_ids: Collection[str]) -> None:
        delete = sa.delete(missing).where(missing.c.sandbox_id == sa.bindparam("name"))
        self._write([{"name": one} for one in sorted(sandbox_ids)], lambda db: delete)

    def audit(self, made: Sequence[Change]) -> None:
        stamp = {"at": self._runtime.redis.now(), "replica": self._runtime.replica}
        self._write([asdict(change) | stamp for change in made], lambda db: sa.insert(changes))

    def close(self) -> None:
        """If a sighting may have gone unrecorded, no 404 from before it may count."""
        if self._lapsed and not self._frozen:
            with suppress(Unavailable):
                self._runtime.redis.call("SET", self._lapse_key, self._runtime.redis.now())

    def _read(self, work: Callable[[sa.Connection], T]) -> T | None:
        try:
            return self._runtime.ledger.read(work)
        except Unavailable as error:
            self._lapse(error)
            return None

    def _write(self, rows: list[dict[str, Any]], statement: Callable[[sa.Connection], Any]) -> None:
        def write(batch: list[dict[str, Any]]) -> None:
            self._runtime.ledger.write(lambda db: db.execute(statement(db), batch).close())

        try:
            for batch in batched(() if self._frozen else rows, _BATCH):
                write(batch)
        except Unavailable as error:
            self._lapse(error)

    def _lapse(self, error: Unavailable) -> None:
        if not self._lapsed:
            log.warning("Reconcile goes on without the ledger: %s", error)
        self._lapsed = True
