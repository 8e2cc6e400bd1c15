"""Scheduling at run time, from any process that has the settings. Only the ledger is needed."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, tzinfo
from functools import cache, partial
from typing import Any

import sqlalchemy as sa

from onebeat import runtime
from onebeat.batches import batched
from onebeat.jobs import stored, stored_edits
from onebeat.jobs.new_entry import Duration, Entry, checked_name
from onebeat.jobs.stored import Row

__all__ = ["Entry", "schedule", "schedule_many", "unschedule"]

_BATCH = 1000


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
    _refuse_names_of_others(by_name)
    return sum(store(list(by_name.values())))


def unschedule(name: str) -> bool:
    """Remove the entry, and return whether there was one. A run that is already due still runs."""
    current, names = runtime.current(), [checked_name(name)]
    _refuse_names_of_others(names)
    return bool(
        current.ledger.write(lambda db: stored_edits.remove(db, names, stored.STORED, _now()))
    )


def store(
    rows: Sequence[Row], put: Callable[[sa.Connection, list[Row], float], None] = stored_edits.put
) -> Iterator[int]:
    """Store checked rows, and yield the size of each batch once it is durable.

    A row that has no `next_due` gets its first from now on.
    """

    def write(db: sa.Connection, batch: list[Row]) -> None:
        put(db, batch, _now())

    for batch in batched(sorted(rows), _BATCH):
        runtime.current().ledger.write(partial(write, batch=_with_first_due(batch, _now())))
        yield len(batch)


def _with_first_due(rows: Sequence[Row], now: float) -> list[Row]:
    @cache
    def first(schedule: str, starts: float | None, ends: float | None) -> float | None:
        return stored_edits.first_due(Row("", "", "", schedule, "", starts, ends), now)

    return [
        row._replace(next_due=row.next_due or first(row.schedule, row.starts, row.ends))
        for row in rows
    ]


def _refuse_names_of_others(names: Iterable[str]) -> None:
    for batch in batched(names, _BATCH):
        taken = runtime.current().ledger.read(partial(stored_edits.of_others, names=batch))
        for name, source in taken.items():
            raise ValueError(f"entry {name!r}: that name belongs to an entry from {source}")


def _now() -> float:
    """This machine's clock. Beats go by Redis's, which a web process need not be able to reach."""
    return time.time()
