"""Adding, replacing, removing and pruning stored entries, in the caller's transaction."""

import math
from collections.abc import Sequence

import sqlalchemy as sa

from onebeat.jobs import control, records, stored
from onebeat.jobs.schedules import DAY
from onebeat.jobs.stored import Row
from onebeat.jobs.tables import jobs, pending
from onebeat.ledger.prepared import Prepared, among, listed

TAKES_EFFECT = 2.0
"""How long a removed entry waits for a beat to take the run that was already due."""

KEPT_FOR = DAY
"""How long an entry stays once it is finished, so that the end of its last run is watched."""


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


def of_others(db: sa.Connection, names: Sequence[str]) -> dict[str, str]:
    """The source of each of these names that is taken, other than by a stored entry."""
    return dict(_OF_OTHERS.rows(db, {"names": listed(names)}))


def first_due(row: Row, now: float) -> float | None:
    """Of an entry that is made at `now`. A one-off is due however late."""
    return row.due_after(-math.inf if row.is_once else now)


def put(db: sa.Connection, rows: Sequence[Row], now: float) -> None:
    """Add or replace entries. Each row's `next_due` is its first due time, were it new."""
    by_name = {row.name: row for row in rows}
    old = stored.lock(db, by_name)
    new = (replaced(old.get(name), row, now) for name, row in by_name.items())
    changed = [row for row in new if row is not old.get(row.name)]
    stored.save(db, changed)
    describe_jobs(db, changed)


def replaced(old: Row | None, new: Row, now: float) -> Row:
    """What takes the place of `old`, which is `old` itself if nothing has changed. Pure."""
    if old is None or is_dropped(old, now):
        return new._replace(changed_at=now)
    same_times = (old.schedule, old.starts, old.ends) == (new.schedule, new.starts, new.ends)
    # A due time that has come is still run, unless it is a one-off's and is being moved.
    is_owed = _is_due(old, now) and not (old.is_once and new.is_once)
    keeps = same_times or is_owed
    new = new._replace(
        next_due=old.next_due if keeps else new.next_due,
        last_due=old.last_due,
        unreported=old.unreported,
        held=keeps and old.held,
        changed_at=old.changed_at,
    )
    return old if new == old else new._replace(changed_at=now)


def describe_jobs(db: sa.Connection, rows: Sequence[Row]) -> None:
    """Make the jobs of these entries, where they have run before, say what the entries do."""
    by_name = {row.name: row for row in rows}
    changes = []
    for job in records.lock(db, by_name).values():
        row = by_name[job.name]
        if job.listed_at is None:
            after = job._replace(task=row.task, schedule=row.schedule, source=row.source)
            since = job.since or row.changed_at
            changes.append((job, after._replace(since=since, retired_at=None, expected_at=None)))
    records.update(db, changes)


def remove(db: sa.Connection, names: Sequence[str], source: str, now: float) -> list[str]:
    """Remove those of the entries that `source` has. Returns their names."""
    found = stored.lock(db, names).values()
    rows = [row for row in found if row.source == source and row.removed_at is None]
    owed = {row.name: row for row in rows if _is_due(row, now) and not row.held}
    stored.save(db, (row._replace(removed_at=now) for row in owed.values()))
    stored.delete(db, [row.name for row in rows if row.name not in owed])
    retire(db, [row.name for row in rows], now)
    return [row.name for row in rows]


def retire(db: sa.Connection, names: Sequence[str], now: float) -> None:
    """Retire the jobs of entries that are gone, except those that `beat_schedule` has too."""
    if names:
        known = records.lock(db, names).values()
        control.retire(db, [job.name for job in known if job.listed_at is None], now)


def is_dropped(row: Row, now: float) -> bool:
    return row.removed_at is not None and now - row.removed_at > TAKES_EFFECT


def prune(db: sa.Connection, now: float, limit: int) -> int:
    """Delete finished entries, such as one-offs that have run. Returns how many."""
    entries = stored.table.c
    finished = sa.select(entries.name).where(
        entries.source.in_(stored.SOURCES),
        entries.unreported == 0,
        sa.text("next_due IS NULL"),
        entries.changed_at < now - KEPT_FOR,
        ~sa.exists().where(pending.c.job == entries.name, records.AWAITED),
    )
    names = db.scalars(finished.limit(limit).with_for_update(skip_locked=True)).all()
    stored.delete(db, names)
    retire(db, names, now)
    return len(names)


def _is_due(row: Row, now: float) -> bool:
    return row.next_due is not None and row.next_due <= now
