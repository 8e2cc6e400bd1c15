"""The way of a run in the process that does the work, for plain tasks and WindowTasks alike."""

import json
import math
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from onebeat import runtime
from onebeat.claims import MINE, THEIRS
from onebeat.errors import Unavailable
from onebeat.jobs import endings, records, rules, sightings, transitions
from onebeat.jobs.job import Job, Window, running_window
from onebeat.jobs.model import (
    IN_DOUBT,
    PLAIN,
    RETRYING,
    SAFE,
    SKIPPED,
    SUCCEEDED,
    TIMED_OUT,
    UNSAFE,
    Ending,
    Pending,
    Run,
    Skip,
    Start,
    Ticket,
)
from onebeat.jobs.rules import RunOptions
from onebeat.jobs.schedules import Once, load
from onebeat.jobs.stores import ABOVE_ALL, LeaseRenewer, Stores
from onebeat.jobs.time_limit import TimeLimit
from onebeat.redis_client import DEADLINE

T = TypeVar("T")

current_attempt: "ContextVar[Attempt | None]" = ContextVar("onebeat_attempt", default=None)

_LONGEST_FIGURES = 4000
# Redis delivers an unacknowledged message again after an hour, by default.
_REDELIVERED_WITHIN = 3600


def run_once(start: Start, work: "Callable[[Attempt], T]") -> T | Skip:
    """Claim the run, do `work` while its lease is kept, and let `work` record the end."""
    attempt = Attempt(start)
    while skip := attempt.claim_in_redis() or attempt.begin_in_ledger():
        if not attempt.must_wait(skip):
            attempt.turn_away(skip)
            return skip
        time.sleep(0.25)
    with attempt.running():
        return work(attempt)


def run_job(job: Job, force: bool = False) -> dict[str, Any]:
    """Run the current window of `job` here and now, as an operator asks for it."""
    start = Start(ticket_for(job)._replace(force=force, manual=True), new_token())
    return as_result(run_once(start, lambda attempt: attempt.perform(job)))


def ticket_for(job: Job) -> Ticket:
    """For a run that no beat of Onebeat's asked for, and so has no due time."""
    mode = SAFE if job.safe_to_repeat else UNSAFE
    return Ticket(job.name, job.task or job.name, job.schedule.text, mode, due=0)


def new_token() -> str:
    return secrets.token_hex(8)


def as_result(answer: dict[str, Any] | Skip) -> dict[str, Any]:
    return {"outcome": "skipped", "reason": answer.reason} if isinstance(answer, Skip) else answer


class Attempt:
    def __init__(self, start: Start) -> None:
        current, ticket = runtime.current(), start.ticket
        self._stores = stores = current.part(Stores)
        self._renewer = current.part(LeaseRenewer)
        self._claims, self._name = stores.claim_of(start)
        self._created_at = time.monotonic()
        self._has_lease = self._ended = False
        self._mark = 0.0
        # A WindowTask's message is only a wake-up, for whichever window is the current one.
        self._is_wake_up = ticket.mode != PLAIN and not start.retries
        self._is_owed = bool(ticket.id)
        self.performed = False
        self.start = start._replace(ticket=ticket._replace(id=ticket.id or start.token))
        due, since = ticket.due, ticket.start
        if self._is_wake_up:
            now = stores.redis.fresh_now()
            schedule, since = load(ticket.schedule), 0
            # A one-off that was moved to before its last run is due later than its schedule says.
            if not (isinstance(schedule, Once) and due and not ticket.manual):
                # Beat's reading of Redis's clock may be a little ahead of ours.
                due = schedule.due(max(now, min(due, now + 1)))
        self.run = Run(ticket.job, 0, start.token, due, since, stores.replica)._replace(
            id=self.start.ticket.id, worker=start.worker, retries=start.retries
        )

    def claim_in_redis(self) -> Skip | None:
        start, ticket, run = self.start, self.start.ticket, self.run
        if ticket.force and ticket.mode == UNSAFE:
            return Skip("force is refused: the job is not safe to repeat")
        against_lease_only = ticket.mode != PLAIN and (ticket.force or start.retries)
        try:
            wanted = self._name, ABOVE_ALL if against_lease_only else run.due, 0
            [answer] = self._claims.take([wanted], start.token, rules.LEASE)
            if answer != MINE:
                return Skip(rules.BUSY if answer == THEIRS else rules.DONE)
            self._has_lease = True
            if ticket.mode != PLAIN:
                self._mark = self._claims.peek([self._name])[0].mark or 0
            if self._is_wake_up and self._mark < run.due:
                self.run = run._replace(start=self._mark)
            if self._is_wake_up and ticket.mode == UNSAFE and not self._mark:
                return self._check_for_wipe()
        except Unavailable as error:
            return None if self._fails_open() else Skip(str(error))
        return None

    def begin_in_ledger(self) -> Skip | None:
        """The ledger remembers what a wiped Redis has forgotten."""
        stores, start, ticket = self._stores, self.start, self.start.ticket
        run = self.run._replace(started_at=stores.redis.now())
        # Without Redis a finished window runs again, but not once for each replica's beat.
        again = ticket.force or not (self._has_lease or ticket.due)

        def begin(db: Any) -> Run | Skip:
            asks = RunOptions(again, self._has_lease, ticket.ledger == stores.ledger.known_as)
            return transitions.begin(db, start, run, asks)

        was_up = stores.ledger.up
        try:
            answer = stores.ledger.write(begin, DEADLINE if self._fails_open() else rules.LEASE / 2)
        except Unavailable as error:
            if self._is_wake_up and stores.was_paused(run.job) and not ticket.force:
                return Skip(rules.PAUSED)
            # With neither store, nothing says that its first delivery has stopped running.
            may_be_running = start.redelivered and start.acks_late and not self._has_lease
            if not self._fails_open() or (ticket.mode == PLAIN and may_be_running):
                if was_up:  # The commit may have gone through.
                    stores.record(partial(transitions.withdraw, start=start, run=run))
                return Skip(str(error))
            since = run.start or rules.previous_due(load(ticket.schedule), run.due)
            answer = run._replace(start=since)
        if isinstance(answer, Skip):
            return answer
        self.run = answer
        return None

    def must_wait(self, skip: Skip) -> bool:
        """A WindowTask's retry is published once, and may not run beside another window."""
        is_retry = self.start.ticket.mode != PLAIN and not self._is_wake_up
        return is_retry and skip.reason != rules.DONE

    def turn_away(self, skip: Skip) -> None:
        stores, ticket = self._stores, self.start.ticket
        if self._has_lease:
            self._leave(spent=skip.reason in (rules.DONE, rules.FORGOTTEN))
        now = stores.redis.now()
        if self._is_owed and ticket.manual and (self._is_wake_up or skip.reason == rules.PAUSED):
            end = Ending(SKIPPED, skip.reason)
            stores.record(lambda db: transitions.close_if_queued(db, ticket, end, "", now))
            return
        is_needed = self._is_wake_up or (self.start.is_resent and skip.reason != rules.BUSY)
        if self._is_owed and is_needed and skip.reason != rules.DONE:
            stores.record_later(lambda db: transitions.hand_back(db, ticket, now + skip.retry_in))

    @contextmanager
    def running(self) -> Iterator[None]:
        start, mode = self.start, self.start.ticket.mode
        self._renewer.running[start.token] = start
        if mode == UNSAFE or (mode == PLAIN and not start.acks_late):
            # Spent from here on, even to a replica that has a ledger of its own.
            self._leave(spent=True)
            self._renewer.renew_in_redis(start)
        attempt = current_attempt.set(self)
        window = running_window.set(Window(_moment(self.run.start), _moment(self.run.due)))
        try:
            yield
        finally:
            self._renewer.running.pop(start.token, None)
            running_window.reset(window)
            current_attempt.reset(attempt)

    def perform(self, job: Job) -> dict[str, Any]:
        """Do a WindowTask's work within its time limit, and record the end. A failure raises."""
        self.performed = True
        limit = TimeLimit(job.time_limit, self._created_at, self._time_out)
        try:
            figures = limit.enforce(job.work)
        except BaseException as error:
            if limit.overran:
                self._leave(spent=False)
            self.end(endings.of_error(error, job.arguments, self._stores.redis.now()))
            raise
        text = json.dumps(figures, default=str)
        self.end(Ending(SUCCEEDED, figures=text if len(text) <= _LONGEST_FIGURES else None))
        return {"outcome": "ran", "window": _moment(self.run.due).isoformat(), **figures}

    def end(self, ending: Ending) -> None:
        """Record the end in the ledger, then in Redis. Only the first call counts."""
        start = self.start
        ending = ending._replace(again=ending.again and start.acks_late)
        if self._record(ending):
            mode = start.ticket.mode
            repeats = (
                ending.outcome != SUCCEEDED if mode == SAFE else mode == PLAIN and ending.again
            )
            self._leave(spent=not repeats)

    def ticket_for_retries(self) -> Ticket:
        ticket = self.start.ticket._replace(due=self.run.due, start=self.run.start)
        if ticket.mode == PLAIN:
            return ticket
        # The retry's pending run will be in this worker's ledger.
        return ticket._replace(ledger=self._stores.ledger.known_as or "", force=False)

    def _fails_open(self) -> bool:
        """A safe job runs while a store is down, and so does a plain message that is not resent."""
        mode = self.start.ticket.mode
        return mode == SAFE or (mode == PLAIN and not self.start.is_resent)

    def _check_for_wipe(self) -> Skip | None:
        """With a ledger for each replica, only Redis knew whether this window has run."""
        stores, ticket, due = self._stores, self.start.ticket, self.run.due
        if stores.redis_remembers_since() <= due:
            return None
        now = stores.redis.now()

        def give_up(db: Any) -> bool:
            job = records.lock(db, [ticket.job]).get(ticket.job)
            if not job or job.due >= due or not sightings.recent(db, now).split_ledger:
                return False
            since = rules.span_start(job, due)
            records.update(db, [(job, job._replace(due=due, start=since))])
            window = Pending(self.start.token, job.name, due, since, UNSAFE, now)
            doubt = Ending(IN_DOUBT, rules.FORGOTTEN)
            transitions.close_unstarted(db, [(window, doubt)], stores.replica, now)
            return True

        return Skip(rules.FORGOTTEN) if stores.ledger.write(give_up) else None

    def _time_out(self, cause: str) -> None:
        """The lease in Redis is left to lapse, which gives the run time to unwind or be killed."""
        self._record(Ending(TIMED_OUT, cause))

    def _record(self, ending: Ending) -> bool:
        if self._ended:
            return False
        self._ended = True
        start, now = self.start, self._stores.redis.now
        self._renewer.running.pop(start.token, None)
        ended_at = now() if ending.outcome != RETRYING else None
        run = self.run._replace(ended_at=ended_at)
        self._stores.record(lambda db: transitions.finish(db, start, run, ending, now()))
        return True

    def _leave(self, spent: bool) -> None:
        """End the lease in Redis. A claim that is `spent` turns away every later copy."""
        stores, ticket = self._stores, self.start.ticket
        if not spent:
            stores.release(self._claims, [self._name], self.start.token)
            return
        due = max(self.run.due, self._mark)
        until = math.inf if ticket.mode == PLAIN else load(ticket.schedule).after(due)
        if math.isinf(until):  # No later window takes the place of this claim.
            until = stores.redis.now() + _REDELIVERED_WITHIN
        stores.hold(self._claims, [(self._name, due, until)], self.start.token)


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
