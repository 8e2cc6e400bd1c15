"""A run's steps in the ledger: begin, renew, finish, and the ends that others record for it.

Each is one transaction under the job's row lock, which makes a run start once, Redis or not.
A WindowTask holds its job's row while it runs. A plain task holds only its pending run.
"""

from collections.abc import Sequence

import sqlalchemy as sa

from onebeat.jobs import records, rules
from onebeat.jobs.model import (
    CRASHED,
    EXPIRED,
    FAILED,
    IN_DOUBT,
    PLAIN,
    QUEUED,
    RETRYING,
    RUNNING,
    SAFE,
    SENT,
    UNKNOWN,
    WRAPPED,
    Ending,
    JobState,
    Pending,
    Run,
    Skip,
    Start,
    Ticket,
)
from onebeat.jobs.rules import RunOptions
from onebeat.jobs.tables import jobs, pending

LOST = Ending(CRASHED, "its process ended, or lost touch, while it was running", again=True)


def begin(db: sa.Connection, start: Start, run: Run, asks: RunOptions) -> Run | Skip:
    """Open `run`, or say why not."""
    ticket, now = start.ticket, run.started_at
    job, owed = _lock(db, ticket)
    if dead := _dead_holder(job, owed, start, asks, now):
        abort(db, job.name, ticket.id, dead, LOST, now)
        job, owed = _lock(db, ticket)
    before = job
    if ticket.mode != PLAIN and (job.since is None or job.mode != ticket.mode):
        job = job._replace(schedule=ticket.schedule, mode=ticket.mode)
    if skip := rules.reason_to_skip(job, owed, start, run.due, asks, now):
        return skip

    if owed and owed.token:  # Its earlier attempts, and a guess at its end, give way to this one.
        records.drop_run(db, job.name, owed.started_at, owed.token)
        if owed.started_at and start.retries > owed.retries:
            run = run._replace(started_at=owed.started_at)
    if ticket.mode == PLAIN:
        stuck_at = rules.stuck_at(ticket.schedule, now)
        _hold(db, owed, start, run, state=RUNNING, check_at=now + rules.LEASE, overdue_at=stuck_at)
    else:
        if start.retries:
            _hold(db, owed, start, run, state=RETRYING, check_at=now + rules.LEASE)
        else:
            run = run._replace(start=rules.span_start(job, run.due, run.start))
        records.update(db, [(before, rules.started(job, run, now))])
    records.save_runs(db, [run])
    return run


def renew(db: sa.Connection, starts: Sequence[Start], now: float) -> None:
    records.lock(db, (start.ticket.job for start in starts))
    for start in starts:
        ticket, until = start.ticket, now + rules.LEASE
        if ticket.mode == PLAIN:
            mine = pending.c.id == ticket.id, pending.c.token == start.token
            running = sa.update(pending).where(*mine, pending.c.state == RUNNING)
            db.execute(running.values(check_at=until))
        else:
            mine = jobs.c.name == ticket.job, jobs.c.token == start.token
            db.execute(sa.update(jobs).where(*mine).values(alive_until=until))


def finish(db: sa.Connection, start: Start, run: Run, ending: Ending, now: float) -> JobState:
    """Record how a run ended, even one that began while the ledger was away."""
    job, owed = _lock(db, start.ticket)
    if start.ticket.mode == PLAIN:
        return _finish_plain(db, job, owed, start, run, ending, now)
    return _finish_window(db, job, owed, start, run, ending, now)


def abort(db: sa.Connection, name: str, id: str, token: str, ending: Ending, now: float) -> None:
    """End the run that holds `token`, whose own process cannot. Nothing happens if it has ended."""
    job, owed = records.lock(db, [name]).get(name), records.pending_by_id(db, [id]).get(id)
    if job and job.token == token:
        mode, started_at, last_seen = job.mode, job.started_at, job.alive_until - rules.LEASE
    elif job and owed and owed.token == token and owed.state == RUNNING:
        mode, started_at = PLAIN, owed.started_at or 0
        last_seen = (owed.check_at or now) - rules.LEASE
        ending = ending._replace(again=ending.again and bool(owed.acks_late))
    else:
        return
    run = records.run(db, name, started_at, token) or Run(
        name, started_at, token, job.due, job.start, "", id=id
    )
    run = run._replace(ended_at=last_seen if ending.error == LOST.error else now)
    ticket = Ticket(name, job.task, job.schedule, mode, run.due, id=run.id or id)
    if mode == PLAIN and job.token == token:  # A beat of version 0.1 died while it published.
        ending = Ending(IN_DOUBT, "beat ended while it was publishing the task")
        _finish_window(db, job, None, Start(ticket, token), run, ending, now)
    else:
        finish(db, Start(ticket, token, run.retries or 0), run, ending, now)


def withdraw(db: sa.Connection, start: Start, run: Run) -> None:
    """Give back a run whose beginning may have been committed, and which then did nothing."""
    job, owed = _lock(db, start.ticket)
    if job.started_at == run.started_at and job.token in (run.token, None):
        given_back = job._replace(token=None, due=job.start, alive_until=job.start)
        records.update(db, [(job, given_back)])
    elif job.token == run.token:
        records.update(db, [(job, job._replace(token=None))])
    if owed and owed.token == run.token:
        records.drop_run(db, job.name, owed.started_at, owed.token)
        records.update(db, [(owed, _queued_again(owed, run.started_at))])
    records.drop_run(db, job.name, run.started_at, run.token)


def close_unstarted(
    db: sa.Connection, ends: Sequence[tuple[Pending, Ending]], replica: str, now: float
) -> None:
    """Stop waiting for runs that no worker was seen to start. The caller has locked their jobs."""
    known = records.read(db, {owed.job for owed, _ in ends})
    after, history, kept, dropped = dict(known), [], [], []
    for owed, (outcome, error, *_) in ends:
        job, token = after[owed.job], owed.token or owed.id
        started_at = owed.started_at or owed.recorded_at
        run = records.run(db, owed.job, started_at, token) if owed.token else None
        run = run or Run(owed.job, started_at, token, owed.due, owed.start, replica, id=owed.id)
        history.append(run._replace(outcome=outcome, error=error))
        if outcome in (FAILED, IN_DOUBT, UNKNOWN, EXPIRED) and not owed.manual:
            job = rules.ended(job, outcome, error, now, now)
            # A safe job's message that cannot be built gets no three tries to be reported after.
            job = job._replace(incident=FAILED, incident_at=now) if outcome == FAILED else job
        elif outcome == SENT and (owed.mode == PLAIN or not job.failures):
            job = job._replace(outcome=SENT, failures=0)  # Neither a success nor a failure.
        after[owed.job] = job
        if outcome == UNKNOWN or (owed.mode == PLAIN and outcome in (SENT, IN_DOUBT)):
            unawaited = owed._replace(check_at=None, overdue_at=None, payload=None)
            kept.append((owed, unawaited._replace(token=token, started_at=started_at)))
        else:
            dropped.append(owed.id)
    records.update(db, [*((known[name], job) for name, job in after.items()), *kept])
    records.drop_pending(db, dropped)
    records.save_runs(db, history)


def close_if_queued(
    db: sa.Connection, ticket: Ticket, ending: Ending, replica: str, now: float
) -> None:
    """End a run whose message a worker has discarded, unless another copy has started it."""
    job, owed = _lock(db, ticket)
    if not owed or owed.state == RUNNING:
        return
    if owed.mode == PLAIN or owed.manual or owed.state == RETRYING or job.due < owed.due:
        close_unstarted(db, [(owed, ending)], replica, now)


def hand_back(db: sa.Connection, ticket: Ticket, at: float, note: str | None = None) -> None:
    """A worker has dropped a message without running it, so beat is to publish another at `at`."""
    _, owed = _lock(db, ticket)
    if owed and owed.state == QUEUED and owed.check_at:
        if owed.mode == PLAIN:  # It backs off, as a job may have many that are being dropped.
            at += min(max(at - owed.recorded_at, 0) / 2, rules.LONGEST_RESEND)
        form = owed.form if owed.form == WRAPPED else None
        again = owed._replace(form=form, published_at=None, check_at=at)
        records.update(db, [(owed, owed._replace(note=note) if note else again)])


def _lock(db: sa.Connection, ticket: Ticket) -> tuple[JobState, Pending | None]:
    new = JobState(ticket.job, ticket.task, ticket.schedule, ticket.mode)
    return records.lock_with_run(db, new, ticket.id)


def _dead_holder(
    job: JobState, owed: Pending | None, start: Start, asks: RunOptions, now: float
) -> str | None:
    """The token of a run that stands in the way, and whose lease has lapsed."""
    if start.ticket.mode != PLAIN:
        return job.token if rules.has_lapsed(job, now) else None
    if owed and owed.state == RUNNING and owed.retries == start.retries and asks.has_lease:
        return owed.token if (owed.check_at or 0) <= now else None
    return None


def _hold(db: sa.Connection, owed: Pending | None, start: Start, run: Run, **more: object) -> None:
    """Tie the pending run to this attempt. One that no beat recorded in this ledger is added."""
    ticket = start.ticket
    held = (owed or Pending(ticket.id, run.job, 0, 0, ticket.mode, run.started_at))._replace(
        due=run.due,
        start=run.start,
        token=run.token,
        started_at=run.started_at,
        retries=start.retries,
        acks_late=start.acks_late,
        **more,  # type: ignore[arg-type]
    )
    if owed:
        records.update(db, [(owed, held)])
    else:
        records.add_pending(db, [held])


def _await_retry(
    db: sa.Connection, owed: Pending | None, start: Start, run: Run, ending: Ending
) -> None:
    late = ending.retry_at + rules.grace(run.due - run.start)
    _hold(db, owed, start, run, state=RETRYING, check_at=late, overdue_at=late + rules.LEASE)


def _queued_again(owed: Pending, now: float) -> Pending:
    """Beat publishes it again if it may. Otherwise only the broker's redelivery can start it."""
    owed = owed._replace(state=QUEUED, token=None, started_at=None, published_at=None)
    if owed.form != WRAPPED:
        return owed._replace(check_at=None, overdue_at=None)
    return owed._replace(check_at=now, overdue_at=now + rules.grace(owed.due - owed.start))


def _with_ending(run: Run, ending: Ending) -> Run:
    return run._replace(
        outcome=ending.outcome,
        ended_at=None if ending.outcome == RETRYING else run.ended_at,
        error=ending.error,
        traceback=ending.traceback,
        figures=ending.figures,
    )


def _finish_plain(
    db: sa.Connection,
    job: JobState,
    owed: Pending | None,
    start: Start,
    run: Run,
    ending: Ending,
    now: float,
) -> JobState:
    if (owed and owed.retries > start.retries) or (not owed and ending.outcome == RETRYING):
        return job  # Its retry has started already, and tells the rest.
    if owed and owed.token != run.token:
        if owed.state == RUNNING and owed.retries == start.retries:  # It was taken for dead.
            records.save_runs(db, [_with_ending(run, ending)])
            return job
        records.drop_run(db, job.name, owed.started_at, owed.token)
    records.save_runs(db, [_with_ending(run, ending)])
    if ending.outcome == RETRYING:
        _await_retry(db, owed, start, run, ending)
        return job
    if owed and ending.again:
        records.update(db, [(owed, _queued_again(owed, now))])
    elif owed:
        records.drop_pending(db, [owed.id])
    after = rules.ended(job, ending.outcome, ending.error, run.ended_at or now, now)
    records.update(db, [(job, after := after._replace(seen_at=now, alive_until=now))])
    return after


def _finish_window(
    db: sa.Connection,
    job: JobState,
    owed: Pending | None,
    start: Start,
    run: Run,
    ending: Ending,
    now: float,
) -> JobState:
    after, at = job, run.ended_at or now
    if job.token is None and job.started_at <= run.started_at:
        after = rules.started(job, run, now)
    records.save_runs(db, [_with_ending(run, ending)])
    if after.token != run.token:
        return job
    after = after._replace(token=None, alive_until=at)
    if ending.outcome == RETRYING:
        after = after._replace(outcome=RETRYING)
        _await_retry(db, owed, start, run, ending)
    else:
        after = rules.ended(after, ending.outcome, ending.error, at, now)
    over, waiting = [], []
    for each in records.pending_of(db, [job.name]):
        is_this = each.id == start.ticket.id
        if each.mode == PLAIN or ((each.manual or each.state == RETRYING) and not is_this):
            continue
        if is_this and ending.outcome == RETRYING:
            continue
        retry_at = rules.retry_at(after, each.due) if after.mode == SAFE else None
        if each.manual or (each.due <= after.due and retry_at is None):
            over.append(each.id)
        else:  # This window is to be tried again, or a later one has waited for this run.
            again = {"state": QUEUED, "retries": 0, "token": None, "started_at": None}
            waiting.append((each, each._replace(check_at=retry_at or now, **again)))  # type: ignore[arg-type]
    records.update(db, [(job, after), *waiting])
    records.drop_pending(db, over)
    return after
