"""What operators and sources do to jobs. Each function runs in the caller's ledger transaction."""

import uuid
from collections.abc import Sequence

import sqlalchemy as sa

from onebeat.jobs import records, report, rules, stored
from onebeat.jobs.model import JobState, Pending
from onebeat.jobs.schedules import load
from onebeat.jobs.sightings import REMEMBERED_FOR
from onebeat.jobs.tables import aliases, jobs, pending, runs, sightings

START_WITHIN = 60.0


def pause(db: sa.Connection, name: str) -> list[str]:
    """Start no more runs of the jobs that `name` means. Returns their names."""
    known = records.lock_or_add(db, report.jobs_named(db, name)).values()
    records.update(db, ((job, job._replace(paused=True, expected_at=None)) for job in known))
    return sorted(job.shown for job in known)


def resume(db: sa.Connection, name: str, now: float) -> list[str]:
    names = [job.name for job in report.jobs_named(db, name)]
    stored.release(db, names, now)
    known = records.lock(db, names).values()
    soon = now + rules.SHORTEST_GRACE
    for job in (job for job in known if job.paused):
        is_scheduled = job.source not in (None, *stored.SOURCES) and job.retired_at is None
        expected_at = max(rules.expected_at(job), soon) if is_scheduled else None
        records.update(db, [(job, job._replace(paused=False, expected_at=expected_at))])
        waited = pending.c.job == job.name, records.AWAITED, pending.c.state == "queued"
        db.execute(sa.update(pending).where(*waited).values(check_at=now, overdue_at=soon))
    return sorted(job.shown for job in known)


def request_run(
    db: sa.Connection, name: str, now: float, force: bool = False, within: float = START_WITHIN
) -> Pending:
    """Owe one more run of the job, which any beat that has its entry publishes within a second.

    It expires unless a worker starts it `within` that many seconds. `report.run` finds it by its
    `job` and `id`. Raises LookupError unless `name` means one scheduled job that may run.
    """
    job, *others = records.lock_or_add(db, report.jobs_named(db, name)).values()
    if others:
        names = ", ".join(each.shown for each in [job, *others[:9]])
        raise LookupError(f"{name!r:.100} means several jobs; name one of {names}")
    if job.source is None or job.retired_at:
        raise LookupError(f"no beat schedules {job.shown}")
    if job.paused and not force:
        raise LookupError(f"{job.shown} is paused; resume it, or force the run")
    since = load(job.schedule).due(now)
    run = Pending(str(uuid.uuid4()), job.name, now, since, job.mode, now, job.source)._replace(
        check_at=now, expires_at=now + within, manual=True, force=force
    )
    records.add_pending(db, [run])
    return run


def retire(db: sa.Connection, names: Sequence[str], now: float) -> None:
    """These jobs' entries are gone: no run is expected of them, and their alerts resolve."""
    gone = {"listed_at": None, "expected_at": None, "incident_at": None, "failures": 0}
    known = records.lock(db, names).values()
    records.update(db, ((job, job._replace(retired_at=now, **gone)) for job in known))  # type: ignore[arg-type]


def prune(db: sa.Connection, before: float, limit: int) -> int:
    """Delete what ended before `before`, up to `limit` of each kind. Returns the largest count."""

    def delete(table: sa.Table, *old: sa.ColumnElement[bool]) -> int:
        key = list(table.primary_key)
        some = sa.select(*key).where(*old).limit(limit)
        return db.execute(sa.delete(table).where(sa.tuple_(*key).in_(some), *old)).rowcount

    delete(sightings, sightings.c.seen_at < before - REMEMBERED_FOR)
    # A task without an entry makes a job of each set of arguments, so these rows pile up too.
    idle = jobs.c.source.is_(None), jobs.c.since.is_(None), jobs.c.seen_at < before, ~jobs.c.paused
    unused = records.jobs_where(db, *idle, by="seen_at", limit=limit)
    delete(jobs, *idle, jobs.c.name.in_([job.name for job in unused if _is_over(job, before)]))
    retired = delete(jobs, jobs.c.retired_at < before, ~jobs.c.paused)
    if retired:
        delete(aliases, ~sa.exists().where(jobs.c.name == aliases.c.job))
    return max(
        retired,
        delete(runs, runs.c.started_at < before),
        delete(pending, pending.c.check_at.is_(None), pending.c.recorded_at < before),
    )


def _is_over(job: JobState, before: float) -> bool:
    return load(job.schedule).after(job.due) < before
