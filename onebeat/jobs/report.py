"""Jobs and their runs, for operators. Each function takes a ledger connection."""

import json
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from onebeat.jobs import rules, tables
from onebeat.jobs.rules import Facts, Run
from onebeat.jobs.schedules import load
from onebeat.settings.sections import suggest

UNSCHEDULED_AFTER = 1800.0
"""A job that no beat has vouched for in this long has left the schedule."""
OVERDUE_FOR = 45.0
"""How long a beat's word that a job is overdue stands, unless it is repeated."""

_jobs, _runs = tables.jobs, tables.runs


@dataclass(frozen=True)
class JobStatus:
    name: str
    task: str
    entry: str
    schedule: str
    safe_to_repeat: bool
    paused: bool
    state: str
    """ok, waiting (for its first run), running, paused, overdue, unscheduled, or a bad outcome."""
    last_success: float | None
    next_due: float | None
    failures: int
    error: str | None


@dataclass(frozen=True)
class RunStatus:
    job: str
    window: float
    window_start: float
    replica: str
    started_at: float
    duration: float | None
    outcome: str
    error: str | None
    figures: dict[str, Any]


def jobs(db: sa.Connection, now: float, limit: int | None = None) -> list[JobStatus]:
    """The jobs by name. With a `limit`, those in trouble are the ones kept."""
    well = (_jobs.c.failures == 0) & _jobs.c.overdue_at.is_(None) & ~_jobs.c.paused
    rows = db.execute(sa.select(_jobs).order_by(well, _jobs.c.name).limit(limit)).all()
    known = sorted(map(Facts._make, rows))
    next_due = {text: load(text).after(now) for text in {facts.schedule for facts in known}}
    return [
        JobStatus(
            name=facts.name,
            task=facts.task,
            entry=facts.entry,
            schedule=load(facts.schedule).words,
            safe_to_repeat=facts.mode == rules.SAFE,
            paused=facts.paused,
            state=_state(facts, now),
            last_success=facts.succeeded_at,
            next_due=next_due[facts.schedule] if _is_scheduled(facts, now) else None,
            failures=facts.failures,
            error=facts.error if facts.failures else None,
        )
        for facts in known
    ]


def runs(db: sa.Connection, job: str | None = None, limit: int = 50) -> list[RunStatus]:
    """The latest runs of one job, or of all, newest first."""
    query = sa.select(_runs).order_by(_runs.c.started_at.desc()).limit(limit)
    rows = db.execute(query if job is None else query.where(_runs.c.job == job)).all()
    return [
        RunStatus(
            job=run.job,
            window=run.due,
            window_start=run.start,
            replica=run.replica,
            started_at=run.started_at,
            duration=None if run.ended_at is None else max(run.ended_at - run.started_at, 0),
            outcome=run.outcome,
            error=run.error,
            figures=json.loads(run.figures or "{}"),
        )
        for run in map(Run._make, rows)
    ]


def named(db: sa.Connection, name: str) -> list[str]:
    """The jobs that `name` means: a job, else a check, else an entry, else a task."""
    for match in (
        _jobs.c.name == name,
        _jobs.c.name.in_([f"checks.{name}", f"{name}.run"]),
        _jobs.c.entry == name,
        _jobs.c.task == name,
    ):
        if name and (names := db.scalars(sa.select(_jobs.c.name).where(match)).all()):
            return sorted(names)
    hint = suggest(name, list(db.scalars(sa.select(_jobs.c.name).limit(1000))))
    raise LookupError(f"the ledger has no job named {name!r:.100}{hint}")


def pause(db: sa.Connection, name: str) -> list[str]:
    """Start no more runs of the jobs that `name` means. Returns their names."""
    return _set_paused(db, name, True)


def resume(db: sa.Connection, name: str) -> list[str]:
    return _set_paused(db, name, False)


def prune(db: sa.Connection, before: float, limit: int) -> int:
    """Delete up to `limit` runs that started before `before`. Returns how many."""
    key = list(_runs.primary_key)
    old = sa.select(*key).where(_runs.c.started_at < before).limit(limit)
    deleted = db.execute(sa.delete(_runs).where(sa.tuple_(*key).in_(old))).rowcount
    # A task without an entry makes a job of each set of arguments, so these rows pile up too.
    idle = _jobs.c.since.is_(None) & (_jobs.c.seen_at < before) & ~_jobs.c.paused
    found = map(Facts._make, db.execute(sa.select(_jobs).where(idle).limit(limit)).all())
    if over := [facts.name for facts in found if load(facts.schedule).after(facts.due) < before]:
        db.execute(sa.delete(_jobs).where(idle, _jobs.c.name.in_(over)))
    return deleted


def is_overdue(facts: Facts, now: float) -> bool:
    return (facts.overdue_at or 0) > now - OVERDUE_FOR


def _set_paused(db: sa.Connection, name: str, paused: bool) -> list[str]:
    names = named(db, name)
    change = sa.update(_jobs).where(_jobs.c.name == sa.bindparam("job"))
    db.execute(change.values(paused=paused, overdue_at=None), [{"job": each} for each in names])
    return names


def _is_scheduled(facts: Facts, now: float) -> bool:
    return facts.since is not None and facts.seen_at > now - UNSCHEDULED_AFTER and not facts.paused


def _state(facts: Facts, now: float) -> str:
    if rules.has_lapsed(facts, now):
        return str(rules.buried(facts, now).outcome)
    if facts.token:
        return rules.RUNNING
    if facts.paused:
        return "paused"
    if is_overdue(facts, now):
        return "overdue"
    if facts.since is not None and not _is_scheduled(facts, now):
        return "unscheduled"
    if facts.failures:
        return str(facts.outcome)
    return "ok" if facts.outcome == rules.RAN else facts.outcome or "waiting"
