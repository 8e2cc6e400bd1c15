"""Scheduling at run time, from any process that has the settings. Only the ledger is needed."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, tzinfo
from functools import cache, partial
from typing import Any

import sqlalchemy as sa

from onebeat import runtime
from onebeat.batches import batched
from onebeat.jobs import stored, stored_edits
from onebeat.jobs.new_entry import Duration, Entry, checked_name
from onebeat.jobs.stored import Row
from onebeat.jobs.tables import jobs
from onebeat.ledger.prepared import Prepared, among, listed

__all__ = ["Entry", "schedule", "schedule_many", "unschedule"]

_BATCH = 1000
_entries = stored.table.c
_OF_OTHERS = Prepared(
    sa.union_all(
        sa.select(_entries.name, _entries.source).where(
            among(_entries.name, "names"), _entries.source != stored.STORED, stored.PRESENT
        ),
        sa.select(jobs.c.name, jobs.c.source).where(
            among(jobs.c.name, "names"), jobs.c.listed_at.is_not(None)
        ),
    )
)


def schedule(
    name: str,
    task: Any,
    *,
    cron: str | None = None,
    timezone: str | tzinfo | None = None,
    every: Duration | None = None,
    at: datetime | None = None,
    spread: Duration | None = None,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    starts: datetime | None = None,
    ends: datetime | None = None,
    expires: Duration | datetime | None = None,
) -> None:
    """Add the entry, or replace the one of that name. It is durable when this returns.

    Raises ValueError for an entry that cannot run, and `Unavailable` if the ledger is down.
    """
    schedule_many([Entry(**locals())])


def schedule_many(entries: Iterable[Entry]) -> int:
    """`schedule` each entry, and return how many there were. If one is refused, none is stored.

    If the ledger fails midway, some are stored. Calling it again is safe.
    """
    by_name = {}
    for entry in entries:
        if not isinstance(entry, Entry):
            raise ValueError(f"schedule_many takes Entry objects, not a {type(entry).__name__}")
        by_name[entry.name] = entry.row
    store(list(by_name.values()))
    return len(by_name)


def unschedule(name: str) -> bool:
    """Remove the entry, and return whether there was one. A run that is already due still runs."""
    current, names = runtime.current(), [checked_name(name)]
    current.ledger.read(partial(_refuse_those_of_others, names=names))
    return bool(
        current.ledger.write(lambda db: stored_edits.remove(db, names, stored.STORED, _now()))
    )


def store(rows: Sequence[Row], progress: Callable[[int], object] | None = None) -> None:
    """Store checked rows. One that has no `next_due` gets its first from now on."""
    ledger = runtime.current().ledger
    for batch in batched(rows, _BATCH):
        ledger.read(partial(_refuse_those_of_others, names=[row.name for row in batch]))
    for batch in batched(sorted(rows), _BATCH):
        began = time.monotonic()
        ledger.write(partial(_put, rows=_with_first_due(batch, _now())))
        if progress:
            progress(len(batch))
        if len(rows) > _BATCH:  # Lets beats and workers at a SQLite ledger, which has one lock.
            time.sleep(min(time.monotonic() - began, 0.003))


def _with_first_due(rows: Sequence[Row], now: float) -> list[Row]:
    @cache
    def first(schedule: str, starts: float | None, ends: float | None) -> float | None:
        return stored_edits.first_due(Row("", "", "", schedule, "", starts, ends), now)

    return [
        row._replace(next_due=row.next_due or first(row.schedule, row.starts, row.ends))
        for row in rows
    ]


def _put(db: sa.Connection, rows: Sequence[Row]) -> None:
    stored_edits.put(db, rows, _now())


def _refuse_those_of_others(db: sa.Connection, names: Sequence[str]) -> None:
    for name, source in _OF_OTHERS.rows(db, {"names": listed(names)}):
        raise ValueError(f"entry {name!r}: that name belongs to an entry from {source}")


def _now() -> float:
    """This machine's clock. Beats go by Redis's, which a web process need not be able to reach."""
    return time.time()
