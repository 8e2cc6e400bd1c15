"""Reading and writing the rows of jobs, in batches, inside the caller's transaction.

Whoever changes a job's pending runs or history locks the job's row first.
"""

import json
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import sqlalchemy as sa

from onebeat.jobs import tables
from onebeat.jobs.model import JobState, Pending, Run
from onebeat.ledger.prepared import Prepared, among, listed
from onebeat.ledger.schema import replace, upsert

jobs, pending, runs = tables.jobs, tables.pending, tables.runs

JOBS = sa.select(*(jobs.c[field] for field in JobState._fields))
PENDING = sa.select(*(pending.c[field] for field in Pending._fields))
RUNS = sa.select(*(runs.c[field] for field in Run._fields))
AWAITED = pending.c.check_at.is_not(None)

_NAMED = JOBS.where(among(jobs.c.name, "names"))
_READ = Prepared(_NAMED)
# In name order, so that two replicas' batches cannot deadlock.
_LOCK = Prepared(_NAMED.order_by(jobs.c.name).with_for_update())
_LOCK_WITH_RUN = Prepared(
    JOBS.add_columns(*PENDING.selected_columns)
    .where(jobs.c.name == sa.bindparam("its_job"), pending.c.id == sa.bindparam("its_id"))
    .where(pending.c.job == jobs.c.name)
    .with_for_update()
)
_PENDING_BY_ID = Prepared(PENDING.where(among(pending.c.id, "ids")))
_PENDING_BY_JOB = Prepared(PENDING.where(among(pending.c.job, "names"), AWAITED))
_DROP_PENDING = Prepared(sa.delete(pending).where(among(pending.c.id, "ids")))
_SAVE_RUN = Prepared(lambda dialect: replace(dialect, runs))
_THE_RUN = [column == sa.bindparam(f"its_{column.name}") for column in runs.primary_key]
_RUN = Prepared(RUNS.where(*_THE_RUN))
_DROP_RUN = Prepared(sa.delete(runs).where(*_THE_RUN))
_ALIASES = Prepared(sa.select(tables.aliases).where(among(tables.aliases.c.name, "names")))


def read(db: sa.Connection, names: Iterable[str]) -> dict[str, JobState]:
    return {row[0]: JobState._make(row) for row in _READ.rows(db, {"names": listed([*names])})}


def lock(db: sa.Connection, names: Iterable[str]) -> dict[str, JobState]:
    return {row[0]: JobState._make(row) for row in _LOCK.rows(db, {"names": listed([*names])})}


def lock_or_add(db: sa.Connection, wanted: Sequence[JobState]) -> dict[str, JobState]:
    known = lock(db, (job.name for job in wanted))
    if new := {job.name: job for job in wanted if job.name not in known}:
        _add(db, jobs, [new[name]._asdict() for name in sorted(new)])
        known |= lock(db, new)
    return known


def lock_with_run(db: sa.Connection, new: JobState, id: str) -> tuple[JobState, Pending | None]:
    """The job and its pending run. Where both exist, as they nearly always do, in one query."""
    width = len(JobState._fields)
    for row in _LOCK_WITH_RUN.rows(db, {"its_job": new.name, "its_id": id}):
        return JobState._make(row[:width]), Pending._make(row[width:])
    return lock_or_add(db, [new])[new.name], pending_by_id(db, [id]).get(id)


def update(db: sa.Connection, changes: Iterable[tuple[Any, Any]]) -> None:
    """For each (before, after) of a `JobState` or a `Pending`, write the fields that differ."""
    batches: dict[tuple[sa.Table, tuple[str, ...]], list[dict[str, Any]]] = {}
    for before, after in changes:
        fields = zip(after._fields, before, after, strict=True)
        if changed := {name: new for name, old, new in fields if old != new}:
            table = jobs if isinstance(after, JobState) else pending
            batches.setdefault((table, tuple(changed)), []).append(
                changed | {after._fields[0]: after[0]}
            )
    for (table, names), rows in batches.items():
        [key] = table.primary_key.columns.keys()
        if _is_bulk(db, rows):
            sets = ", ".join(f'"{name}" = given."{name}"' for name in names)
            where = f"WHERE {table.name}.{key} = given.{key}"
            _run_over(db, f"UPDATE {table.name} SET {sets} FROM {{}} {where}", table, rows)
        else:
            _update_of(table, names).run(db, *(row | {"key": row[key]} for row in rows))


def pending_by_id(db: sa.Connection, ids: Sequence[str]) -> dict[str, Pending]:
    return {row[0]: Pending._make(row) for row in _PENDING_BY_ID.rows(db, {"ids": listed(ids)})}


def pending_of(db: sa.Connection, names: Sequence[str]) -> list[Pending]:
    """The awaited runs of these jobs. For WindowTasks, which have only a few each."""
    return list(map(Pending._make, _PENDING_BY_JOB.rows(db, {"names": listed(names)})))


def add_pending(db: sa.Connection, rows: Iterable[Pending]) -> None:
    _add(db, pending, [row._asdict() for row in rows])


def drop_pending(db: sa.Connection, ids: Sequence[str]) -> None:
    if ids:
        _DROP_PENDING.run(db, {"ids": listed(ids)})


def run(db: sa.Connection, job: str, started_at: float | None, token: str | None) -> Run | None:
    return next(map(Run._make, _RUN.rows(db, _key(job, started_at, token))), None)


def save_runs(db: sa.Connection, rows: Iterable[Run]) -> None:
    _SAVE_RUN.run(db, *(row._asdict() for row in rows))


def drop_run(db: sa.Connection, job: str, started_at: float | None, token: str | None) -> None:
    _DROP_RUN.run(db, _key(job, started_at, token))


def identities(db: sa.Connection, names: Sequence[str]) -> dict[str, str]:
    """The identity of the job that bears, or once bore, each name."""
    return {name: name for name in names} | dict(_ALIASES.rows(db, {"names": listed(names)}))


def job_named(db: sa.Connection, name: str) -> JobState | None:
    identity = identities(db, [name])[name]
    return read(db, [identity]).get(identity)


def jobs_where(db: sa.Connection, *conditions: Any, by: Any, limit: int | None) -> list[JobState]:
    """The first jobs in the order of the index that `conditions` and `by` name."""
    return list(map(JobState._make, db.execute(JOBS.where(*conditions).order_by(by).limit(limit))))


def pending_where(db: sa.Connection, *conditions: Any, by: Any, limit: int) -> list[Pending]:
    rows = db.execute(PENDING.where(*conditions).order_by(by).limit(limit))
    return list(map(Pending._make, rows))


def overwrite(db: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    """Add rows, each in place of any with its key. No two of them have the same."""
    if _is_bulk(db, rows):
        [key] = table.primary_key.columns.keys()
        sets = ", ".join(f'"{name}" = excluded."{name}"' for name in rows[0] if name != key)
        insert = f"INSERT INTO {table.name} SELECT * FROM {{}} ON CONFLICT ({key}) DO UPDATE SET "
        _run_over(db, insert + sets, table, rows)
    else:
        _replace_in(table).run(db, *rows)


def _add(db: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    if _is_bulk(db, rows):
        insert = f"INSERT INTO {table.name} SELECT * FROM {{}} ON CONFLICT DO NOTHING"
        _run_over(db, insert, table, rows)
    else:
        _insert_into(table).run(db, *rows)


def _is_bulk(db: sa.Connection, rows: Sequence[object]) -> bool:
    """Behind a pooler, PostgreSQL would plan the statement again for each row."""
    return len(rows) > 1 and db.dialect.name == "postgresql"


def _run_over(db: sa.Connection, sql: str, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    """Run `sql` once, with `rows` as the table `given` in place of its `{}`."""
    given = f"json_populate_recordset(NULL::{table.name}, %(rows)s::json) AS given"
    db.exec_driver_sql(sql.format(given), {"rows": json.dumps(rows)})


@cache
def _insert_into(table: sa.Table) -> Prepared:
    return Prepared(lambda dialect: upsert(dialect, table).on_conflict_do_nothing())


@cache
def _replace_in(table: sa.Table) -> Prepared:
    return Prepared(lambda dialect: replace(dialect, table))


@cache
def _update_of(table: sa.Table, fields: tuple[str, ...]) -> Prepared:
    [key] = table.primary_key
    values: dict[str, Any] = {field: sa.bindparam(field) for field in fields}
    return Prepared(sa.update(table).where(key == sa.bindparam("key")).values(values))


def _key(job: str, started_at: float | None, token: str | None) -> dict[str, Any]:
    return {"its_job": job, "its_started_at": started_at, "its_token": token}
