"""Stored entries: their table, and its SQL. Each function runs in the caller's transaction.

An entry's name is also its job's. Whoever needs both rows locks the entry's first.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from onebeat.jobs import records
from onebeat.jobs.model import PLAIN, JobState
from onebeat.jobs.schedules import Once, load
from onebeat.ledger.prepared import Prepared, among, listed
from onebeat.ledger.schema import Key, Time, metadata, partial_index

STORED, DJANGO = "stored", "django-celery-beat"
SOURCES = (STORED, DJANGO)

_ONCE = Once(0).text.partition("0")[0]  # How the text of every one-off begins.
_WAITING = "next_due IS NOT NULL AND NOT held"

table = sa.Table(
    "onebeat_entries",
    metadata,
    sa.Column("name", Key, primary_key=True),
    sa.Column("source", Key, nullable=False),
    sa.Column("task", sa.Text, nullable=False),
    sa.Column("schedule", sa.Text, nullable=False),
    sa.Column("call", sa.Text, nullable=False),
    sa.Column("starts", Time),
    sa.Column("ends", Time),
    sa.Column("catch_up", sa.Double),
    sa.Column("origin", sa.Text),
    sa.Column("next_due", Time),
    sa.Column("last_due", Time),
    sa.Column("unreported", sa.Integer, nullable=False),
    sa.Column("held", sa.Boolean, nullable=False),
    sa.Column("changed_at", Time, nullable=False),
    sa.Column("removed_at", Time),
    partial_index("onebeat_entries_due", "source", "next_due", where=_WAITING),
    partial_index("onebeat_entries_finished", "source", "changed_at", where="next_due IS NULL"),
    partial_index("onebeat_entries_unreported", "source", where="unreported > 0"),
    sa.Index("onebeat_entries_by_task", "task"),
)


class Row(NamedTuple):
    name: str
    source: str
    task: str
    schedule: str
    """A `Schedule.text`."""
    call: str
    """[args, kwargs, options] in kombu's JSON. It may hold secrets, and is never shown."""
    starts: float | None = None
    ends: float | None = None
    catch_up: float | None = None
    """How long after its due time a run may still start."""
    origin: str | None = None
    """Whatever a source that mirrors another store needs to know of the original."""
    next_due: float | None = None
    """None once it will not be due again."""
    last_due: float | None = None
    unreported: int = 0
    """Runs that a mirroring source has yet to write back to the original."""
    held: bool = False
    """It fell due while its job was paused, and waits for the resume."""
    changed_at: float = 0
    """When it was last edited, resumed or due."""
    removed_at: float | None = None
    """Set if it was removed while due. A beat deletes it as it takes that last run."""

    @property
    def is_once(self) -> bool:
        return self.schedule.startswith(_ONCE)

    def due_after(self, moment: float) -> float | None:
        """Its first due time after `moment`, between `starts` and `ends`."""
        coming = load(self.schedule).after(max(moment, (self.starts or 0) - 0.0005))
        return None if math.isinf(coming) or coming > (self.ends or math.inf) else coming

    def new_job(self) -> JobState:
        """Its job before the first run, when the ledger has no row for that."""
        job = JobState(self.name, self.task, self.schedule, PLAIN, self.name, self.changed_at)
        return job._replace(source=self.source)


ROWS = sa.select(*(table.c[field] for field in Row._fields))
PRESENT = table.c.removed_at.is_(None)

_NAMED = ROWS.where(among(table.c.name, "names"))
_READ = Prepared(_NAMED)
_LOCK = Prepared(_NAMED.order_by(table.c.name).with_for_update())
_IN_TURN = ROWS.where(table.c.source == sa.bindparam("of"), sa.text(_WAITING))
_IN_TURN = _IN_TURN.order_by(table.c.next_due).limit(sa.bindparam("most"))
_DUE = _IN_TURN.where(table.c.next_due <= sa.bindparam("now"))
_READ_DUE, _LOCK_DUE = Prepared(_DUE), Prepared(_DUE.with_for_update(skip_locked=True))
_EARLIEST = Prepared(_IN_TURN.with_only_columns(table.c.next_due))
_DELETE = Prepared(sa.delete(table).where(among(table.c.name, "names")))


def read(db: sa.Connection, names: Iterable[str]) -> dict[str, Row]:
    return {row[0]: Row._make(row) for row in _READ.rows(db, {"names": listed([*names])})}


def lock(db: sa.Connection, names: Iterable[str]) -> dict[str, Row]:
    return {row[0]: Row._make(row) for row in _LOCK.rows(db, {"names": listed([*names])})}


def due(db: sa.Connection, source: str, now: float, limit: int, lock: bool = False) -> list[Row]:
    """The rows that have waited longest. `lock` takes them, and skips those of other beats."""
    query = _LOCK_DUE if lock else _READ_DUE
    return list(map(Row._make, query.rows(db, {"of": source, "now": now, "most": limit})))


def earliest(db: sa.Connection, source: str) -> float:
    return next((row[0] for row in _EARLIEST.rows(db, {"of": source, "most": 1})), math.inf)


def where(
    db: sa.Connection, *conditions: sa.ColumnElement[bool], limit: int, by: str | None = "name"
) -> list[Row]:
    query = ROWS.where(*conditions).order_by(by).limit(limit)
    return list(map(Row._make, db.execute(query)))


def save(db: sa.Connection, rows: Iterable[Row]) -> None:
    """Add or overwrite rows, of which no two have the same name."""
    records.overwrite(db, table, [row._asdict() for row in sorted(rows)])


def delete(db: sa.Connection, names: Sequence[str]) -> None:
    if names:
        _DELETE.run(db, {"names": listed(names)})


def release(db: sa.Connection, names: Sequence[str], now: float) -> None:
    """Let entries whose jobs are being resumed fall due again."""
    held = [row for row in lock(db, names).values() if row.held]
    save(db, (row._replace(held=False, changed_at=now) for row in held))
