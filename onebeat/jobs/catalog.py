"""Finding jobs. A stored entry has no job's row until its first run, so both tables are read."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from onebeat.jobs import records, stored
from onebeat.jobs.model import JobState
from onebeat.jobs.tables import jobs

MOST_COUNTED = 10_000
_MOST_SEARCHED = 10_000

entries = stored.table


def read(db: sa.Connection, names: Iterable[str]) -> dict[str, JobState]:
    names = list(names)
    return _of(stored.read(db, names).values()) | records.read(db, names)


def named(db: sa.Connection, name: str) -> JobState | None:
    identity = records.identities(db, [name])[name]
    return read(db, [identity]).get(identity)


def of_task(db: sa.Connection, task: str, limit: int) -> list[JobState]:
    found = stored.where(db, entries.c.task == task, limit=limit, by=None)
    known = records.jobs_where(db, jobs.c.task == task, by=None, limit=limit)
    return list((_of(found) | {job.name: job for job in known}).values())


def page(
    db: sa.Connection, start: str, limit: int, text: str = "", source: str = ""
) -> tuple[list[JobState], str | None]:
    """The jobs from the name `start` on that mention `text`, and where the next page starts.

    It reads a bounded number of rows, so a page may be short and yet not the last.
    """
    rests = (sa.select(t.c.name).where(t.c.name >= start).order_by("name") for t in (jobs, entries))
    ends = [db.scalar(rest.offset(_MOST_SEARCHED).limit(1)) for rest in rests if text or source]
    end = min(filter(None, ends), default=None)

    def matches(table: sa.Table, *searched: str) -> list[Any]:
        wanted = [table.c.name >= start, *([table.c.name < end] if end else [])]
        for word in text.split()[:8]:
            wanted.append(sa.or_(*(table.c[c].icontains(word, autoescape=True) for c in searched)))
        return wanted + [table.c.source.startswith(source, autoescape=True)] * bool(source)

    rows = stored.where(db, *matches(entries, "name", "task"), stored.PRESENT, limit=limit + 1)
    wanted = matches(jobs, "name", "title", "task", "entry")
    known = {job.name: job for job in records.jobs_where(db, *wanted, by="name", limit=limit + 1)}
    known = _of(rows) | known
    found = [known[name] for name in sorted(known)]
    return found[:limit], found[limit].name if found[limit:] else end


def count(db: sa.Connection) -> int:
    """How many entries there are, of every source, up to `MOST_COUNTED`."""
    some = (
        sa.select(entries.c.name).where(stored.PRESENT),
        sa.select(jobs.c.name).where(jobs.c.listed_at.is_not(None)),
    )
    counts = (
        sa.select(sa.func.count()).select_from(s.limit(MOST_COUNTED).subquery()) for s in some
    )
    return min(sum(db.scalar(query) or 0 for query in counts), MOST_COUNTED)


def _of(rows: Iterable[stored.Row]) -> dict[str, JobState]:
    return {row.name: row.new_job() for row in rows if row.removed_at is None}
