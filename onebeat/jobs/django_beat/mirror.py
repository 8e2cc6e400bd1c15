"""Keeping the ledger's copies in step with django-celery-beat's rows, in the background.

Its tables cannot say which rows have changed, so they are compared whole, by a checksum of each.
"""

import logging
import math
import time
from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial

import sqlalchemy as sa

from onebeat.batches import batched
from onebeat.errors import Unavailable
from onebeat.jobs import stored
from onebeat.jobs.django_beat import copies
from onebeat.jobs.django_beat.copies import Conf, Origin
from onebeat.jobs.django_beat.rows import Row, needs_copying
from onebeat.jobs.django_beat.tables import Tables
from onebeat.jobs.django_beat.twins import Twins
from onebeat.jobs.stores import Stores

log = logging.getLogger("celery.beat")

# Deleting in bulk moves the marker before the rows go.
_AGAIN_AFTER = 2.0
# `update()` and `bulk_create()` do not move it at all.
_IN_FULL_EVERY = 300.0
_BATCH = 250
_PAGE = 2000
_MOST_WRITTEN = 20_000
_DEADLINE = 10.0

_entries = stored.table.c


class Mirror:
    def __init__(self, tables: Tables, twins: Twins, stores: Stores, conf: Conf) -> None:
        self._tables, self._twins, self._stores, self._conf = tables, twins, stores, conf
        self._versions: dict[str, int | None] = {}
        """Of the rows that have been copied, so that a comparison need not read the ledger."""
        self._doubted: deque[str] = deque()
        self._marker: object = None
        self._again_at, self._in_full_at = math.inf, -math.inf
        self._write_fault: str | None = None

    def runnable(self, names: Sequence[str], timeout: float = _DEADLINE) -> dict[str, Row]:
        """Those of the rows that are enabled, and no twins of `beat_schedule`, as they are now."""
        rows, now = self._tables.rows(names, timeout), self._stores.redis.now()
        own = (name for name in names if not self._twins.note(name, rows.get(name), now))
        return {name: row for name in own if (row := rows.get(name)) and row.enabled}

    def doubt(self, names: Iterable[str]) -> None:
        """These copies were changed by another thread, so copy their rows again."""
        self._doubted.extend(names)

    def compare_if_changed(self) -> None:
        marker, now = self._tables.marker(), time.monotonic()
        is_moved = marker != self._marker
        if not (is_moved or self._doubted or now > min(self._again_at, self._in_full_at)):
            return
        in_full_at, self._in_full_at = self._in_full_at, -math.inf  # In case of a failure midway.
        if now > in_full_at:
            self._load_versions()
            in_full_at = now + _IN_FULL_EVERY
        self._twins.follow_switches(self._tables, self._stores, _DEADLINE)
        self._compare()
        self._marker, self._in_full_at = marker, in_full_at
        if is_moved or now > self._again_at:
            self._again_at = now + _AGAIN_AFTER if is_moved else math.inf

    def write_back(self) -> None:
        """Show the runs in their rows. Until then the ledger keeps them, for any beat to write."""
        if not self._tables.up:
            return
        ledger = self._stores.ledger
        unreported = _entries.source == stored.DJANGO, sa.text("unreported > 0")
        query = sa.select(_entries.name).where(*unreported).limit(_MOST_WRITTEN)
        names = ledger.read(lambda db: db.scalars(query).all())
        try:
            self._twins.write_back(self._tables, self._stores)
            for batch in batched(names, _BATCH):
                self._write_back(batch)
        except Unavailable as error:
            if not self._write_fault:
                log.warning("Cannot yet write runs to django-celery-beat's rows: %s", error)
            self._write_fault = str(error)
        else:
            self._write_fault = None

    def _write_back(self, names: Sequence[str]) -> None:
        ledger = self._stores.ledger
        found = ledger.read(partial(stored.read, names=names)).values()
        runs = {copy.name: copies.last_run(copy) for copy in found if copy.unreported}
        locked = set(self._tables.write_back(runs, self._stores.redis.now()))
        written = [copy for copy in found if copy.name in runs and copy.name not in locked]
        ledger.write(partial(copies.mark_written, written=written))

    def _load_versions(self) -> None:
        live = _entries.source == stored.DJANGO, _entries.next_due.is_not(None)
        query = sa.select(_entries.name, _entries.origin).where(*live)

        def load(db: sa.Connection) -> None:
            for name, origin in db.execute(query).yield_per(_PAGE):
                self._versions[name] = Origin.of(origin).version

        self._versions = {}
        self._stores.ledger.read(load, 60)

    def _compare(self) -> None:
        unseen, self._versions = self._versions, {}
        while self._doubted:
            unseen[self._doubted.popleft()] = None
        changed = []
        for page in self._tables.versions():
            changed += [
                name for name, version in page if needs_copying(unseen.pop(name, None), version)
            ]
            self._versions.update(page)
        for names in batched([*changed, *unseen], _BATCH):
            self._copy(names)

    def _copy(self, names: list[str]) -> None:
        rows, now = self.runnable(names), self._stores.redis.now()
        self._stores.ledger.write(
            lambda db: stored.save(db, copies.refresh(db, names, rows, self._conf, now))
        )
        # A row may have changed again since it was compared, and may change back.
        for name in names:
            if name in rows:
                self._versions[name] = rows[name].version
            elif name in self._twins:  # It has no copy, and is looked at every time.
                self._versions[name] = None
            else:
                self._versions.pop(name, None)
