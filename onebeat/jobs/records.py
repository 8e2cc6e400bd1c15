"""Jobs and runs in the ledger. Each function is a batch, inside the caller's transaction."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import sqlalchemy as sa

from onebeat.jobs import rules
from onebeat.jobs.rules import Ask, Facts, Run, Skip
from onebeat.jobs.tables import jobs, runs
from onebeat.ledger.prepared import Prepared, among, listed
from onebeat.ledger.schema import replace, upsert

# In name order, so that two replicas' batches cannot deadlock.
_LOCK = Prepared(
    sa.select(jobs).where(among(jobs.c.name, "names")).order_by(jobs.c.name).with_for_update()
)
_ADD = Prepared(lambda dialect: upsert(dialect, jobs).on_conflict_do_nothing())
_SAVE = {table: Prepared(partial(replace, table=table)) for table in (jobs, runs)}
_THE_RUN = [column == sa.bindparam(f"its_{column.name}") for column in runs.primary_key]


def register(db: sa.Connection, entries: Sequence[Facts], now: float) -> dict[str, Facts]:
    known = _lock_or_add(db, entries)
    after = {entry.name: rules.registered(known[entry.name], entry, now) for entry in entries}
    _save(db, jobs, after.values())
    return after


def unsafe(db: sa.Connection) -> list[Facts]:
    """Each job that is not safe to repeat, and that some beat has scheduled."""
    query = sa.select(jobs).where(jobs.c.mode == rules.UNSAFE, jobs.c.since.is_not(None))
    return list(map(Facts._make, db.execute(query)))


def vouch(db: sa.Connection, entries: Sequence[Facts], now: float) -> None:
    """Note that a beat still schedules these jobs, leaving a newer beat's schedule as it is."""
    known = _lock_or_add(db, entries)
    rows = ((known[entry.name], entry.since) for entry in entries)
    _save(db, jobs, (row._replace(seen_at=now, since=row.since or since) for row, since in rows))


def begin(db: sa.Connection, wanted: Sequence[tuple[Facts, Run]], ask: Ask) -> list[Run | Skip]:
    """Open each run, or say why not. The row's lock makes a window start once, Redis or not."""
    known = _lock_or_add(db, [job for job, _ in wanted])
    answers: list[Run | Skip] = []
    changed: dict[str, Facts] = {}
    for job, run in wanted:
        facts, now = known[job.name], run.started_at
        # A publish takes moments, so one that is open for an earlier window was cut short.
        superseded = facts.mode == rules.PLAIN and facts.token and run.due > facts.due
        if superseded or rules.has_lapsed(facts, now):
            facts = changed[job.name] = _bury(db, facts, now)
        if facts.since is None or facts.mode != job.mode:
            facts = facts._replace(schedule=job.schedule, mode=job.mode)
        if first := _continued(db, facts):
            facts = facts._replace(due=max(facts.due, first.due))
        if skip := rules.reason_to_skip(facts, run.due, ask, now):
            answers.append(skip)
        else:
            run = run._replace(start=rules.span_start(facts, run))
            changed[job.name] = rules.started(facts, run)
            if first:
                changed[first.name] = first._replace(due=run.due)
            answers.append(run)
    _save(db, jobs, changed.values())
    _save(db, runs, (answer for answer in answers if isinstance(answer, Run)))
    return answers


def renew(db: sa.Connection, run: Run, now: float) -> None:
    mine = (jobs.c.name == run.job) & (jobs.c.token == run.token)
    db.execute(sa.update(jobs).where(mine).values(alive_until=now + rules.LEASE))


def finish(db: sa.Connection, ended: Sequence[tuple[Facts, Run]], now: float) -> dict[str, Facts]:
    """Record how runs ended, even those that began while the ledger was away."""
    known = _lock_or_add(db, [job for job, _ in ended])
    for _, run in ended:
        facts = known[run.job]
        if facts.token is None and facts.started_at <= run.started_at:
            facts = rules.started(facts, run)
        if facts.token == run.token:
            after = rules.ended(facts, run.outcome, run.error, run.ended_at or 0)
            # Written late, an incident would be over before a watchdog had seen it.
            is_new = after.incident_at != facts.incident_at
            known[run.job] = after._replace(incident_at=now) if is_new else after
    _save(db, jobs, known.values())
    _save(db, runs, (run for _, run in ended))
    return known


def withdraw(db: sa.Connection, unstarted: Sequence[Run]) -> None:
    """Give back windows whose runs were opened, or may have been, and then did nothing."""
    known = _lock(db, [run.job for run in unstarted])
    for run in unstarted:
        facts = known.get(run.job)
        if facts and facts.started_at == run.started_at and facts.token in (run.token, None):
            given_back = facts._replace(token=None, due=facts.start, alive_until=facts.start)
            _save(db, jobs, [given_back])
            if (first := _continued(db, facts)) and first.due == run.due:
                _save(db, jobs, [first._replace(due=facts.start)])
        db.execute(sa.delete(runs).where(*_THE_RUN), _key(run.job, run.started_at, run.token))


def lapsed(db: sa.Connection, now: float) -> list[str]:
    """The jobs whose open run has stopped renewing its lease."""
    stale = jobs.c.token.is_not(None) & (jobs.c.alive_until <= now)
    return list(db.scalars(sa.select(jobs.c.name).where(stale).limit(1000)))


def bury(db: sa.Connection, names: Sequence[str], now: float) -> None:
    dead = [facts for facts in _lock(db, names).values() if rules.has_lapsed(facts, now)]
    _save(db, jobs, [_bury(db, facts, now) for facts in dead])


def flag_overdue(db: sa.Connection, dues: dict[str, float], quiet_since: float, now: float) -> None:
    """Flag each job whose window has not started, and which has shown no life for a while."""
    overdue = [
        facts._replace(overdue_at=now)
        for facts in _lock(db, list(dues)).values()
        if facts.due < dues[facts.name] and facts.alive_until < quiet_since
    ]
    _save(db, jobs, overdue)


def paused(db: sa.Connection) -> frozenset[str]:
    return frozenset(db.scalars(sa.select(jobs.c.name).where(sa.text("paused"))))


def _bury(db: sa.Connection, facts: Facts, now: float) -> Facts:
    after = rules.buried(facts, now)
    close = sa.update(runs).where(*_THE_RUN)
    db.execute(
        close.values(outcome=after.outcome, error=after.error, ended_at=after.alive_until),
        _key(facts.name, facts.started_at, facts.token),
    )
    return after


def _continued(db: sa.Connection, facts: Facts) -> Facts | None:
    return _lock(db, [facts.continues]).get(facts.continues) if facts.continues else None


def _key(job: str, started_at: float, token: str | None) -> dict[str, Any]:
    return {"its_job": job, "its_started_at": started_at, "its_token": token}


def _lock(db: sa.Connection, names: Sequence[str]) -> dict[str, Facts]:
    return {row[0]: Facts._make(row) for row in _LOCK.rows(db, {"names": listed(names)})}


def _lock_or_add(db: sa.Connection, wanted: Sequence[Facts]) -> dict[str, Facts]:
    known = _lock(db, [job.name for job in wanted])
    if new := sorted(job for job in wanted if job.name not in known):
        _ADD.run(db, *(job._asdict() for job in new))
        known |= _lock(db, [job.name for job in new])
    return known


def _save(db: sa.Connection, table: sa.Table, rows: Iterable[Facts | Run]) -> None:
    _SAVE[table].run(db, *(row._asdict() for row in rows))
