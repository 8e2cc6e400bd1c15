"""The way of a job: claim its window, open the run, do the work, and record the end."""

import json
import secrets
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from onebeat import runtime
from onebeat.claims import MINE, THEIRS
from onebeat.errors import Unavailable
from onebeat.jobs import arguments, rules
from onebeat.jobs.job import Job, Window, running_window
from onebeat.jobs.keeper import Keeper
from onebeat.jobs.rules import Ask, Facts, Run, Skip
from onebeat.jobs.stores import ABOVE_ALL, Stores
from onebeat.redis_client import DEADLINE

_LONGEST_FIGURES = 4000


def run(job: Job, force: bool = False) -> dict[str, Any]:
    """Run the current window of `job` here and now, as an operator asks for it."""
    return run_window(job, force=force, by_hand=True)


def run_window(
    job: Job, *, force: bool = False, by_hand: bool = False, woken_for: float | None = None
) -> dict[str, Any]:
    """Run the current window unless there is a reason not to. A failure raises.

    `woken_for` is the due time that Onebeat's beat had in mind, if it was beat that asked.
    """
    if force and not job.safe_to_repeat:
        return {"outcome": "skipped", "reason": "force is refused: the job is not safe to repeat"}
    attempt = _Attempt(job, woken_for)
    skip = attempt.claim(force) or attempt.open(force, by_hand)
    if skip:
        return {"outcome": "skipped", "reason": skip.reason}
    figures = attempt.work()
    return {"outcome": "ran", "window": _moment(attempt.run.due).isoformat(), **figures}


class _Attempt:
    def __init__(self, job: Job, woken_for: float | None) -> None:
        self._job = job
        self._keeper = Keeper(job.time_limit, self._renew, self._time_out)
        self._stores = stores = runtime.current().part(Stores)
        self._from_beat = woken_for is not None
        self._claimed = False
        self._mark = 0.0
        mode = rules.SAFE if job.safe_to_repeat else rules.UNSAFE
        self._facts = Facts(job.name, job.task or job.name, job.schedule.text, mode)
        now = stores.redis.fresh_now()
        # Beat's reading of Redis's clock may be a little ahead of ours.
        due = job.schedule.due(max(now, min(woken_for or 0, now + 1)))
        self.run = Run(job.name, now, secrets.token_hex(8), due, 0, stores.replica)

    def claim(self, force: bool) -> Skip | None:
        """Ask Redis. If it does not answer, a job that is safe to repeat goes on without."""
        claims, run = self._stores.claims, self.run
        try:
            wanted = (run.job, ABOVE_ALL if force else run.due, 0)
            [answer] = claims.take([wanted], run.token, rules.LEASE)
            if answer == THEIRS:
                self._stores.wake_again(run.job, run.due, 0, run.token)
            if answer != MINE:
                return Skip(rules.BUSY if answer == THEIRS else rules.DONE)
            self._mark = claims.peek([run.job])[0].mark or 0
        except Unavailable as error:
            return None if self._job.safe_to_repeat else Skip(str(error))
        self._claimed = True
        if self._mark < run.due:
            self.run = run._replace(start=self._mark)
        return None

    def open(self, force: bool, by_hand: bool) -> Skip | None:
        """Ask the ledger, which remembers what a wiped Redis has forgotten."""
        # Failing open runs a finished window again, but not once for each replica's beat.
        again = force or not (self._claimed or self._from_beat)
        answer = self._begin(Ask(again, while_paused=force, while_backing_off=by_hand))
        if isinstance(answer, Skip):
            self._leave(None if answer.reason == rules.DONE else answer.retry_in)
            return answer
        self.run = run = answer
        self._stores.wake_again(run.job, run.due, 0, run.token)
        if not self._job.safe_to_repeat:
            # Spent from here on, even to a replica that has a ledger of its own.
            self._leave(None)
            self._stores.renew(run.job, run.token)
        return None

    def work(self) -> dict[str, Any]:
        previous = running_window.set(Window(_moment(self.run.start), _moment(self.run.due)))
        try:
            figures = self._keeper.keep(self._job.work)
        except BaseException as error:
            if self._keeper.overran:
                self._stores.release([self.run.job], self.run.token)
            else:
                outcome = rules.FAILED if isinstance(error, Exception) else rules.CRASHED
                self._leave(
                    self._end(outcome, error=arguments.describe_without(error, self._job.arguments))
                )
            raise
        finally:
            running_window.reset(previous)
        text = json.dumps(figures, default=str)
        self._leave(self._end(rules.RAN, figures=text if len(text) <= _LONGEST_FIGURES else None))
        return figures

    def _begin(self, ask: Ask) -> Run | Skip:
        from onebeat.jobs import records

        run, ledger = self.run, self._stores.ledger
        was_up = ledger.up
        patience = DEADLINE if self._job.safe_to_repeat else rules.LEASE / 2
        try:
            return ledger.write(lambda db: records.begin(db, [(self._facts, run)], ask), patience)[
                0
            ]
        except Unavailable as error:
            if self._stores.was_paused(run.job) and not ask.while_paused:
                return Skip(rules.PAUSED)
            if self._job.safe_to_repeat:
                return run._replace(
                    start=run.start or rules.previous_due(self._job.schedule, run.due)
                )
            if was_up:  # The commit may have gone through.
                self._stores.record(lambda db: records.withdraw(db, [run]))
            return Skip(str(error))

    def _renew(self) -> None:
        from onebeat.jobs import records

        stores = self._stores
        stores.renew(self.run.job, self.run.token)
        with suppress(Unavailable):
            stores.ledger.write(
                lambda db: records.renew(db, self.run, stores.redis.now()), DEADLINE
            )

    def _time_out(self, cause: str) -> None:
        """The lease is left to lapse, which gives the run a moment to unwind or be killed."""
        if retry_in := self._end(rules.TIMED_OUT, error=cause):
            self._stores.wake_again(self.run.job, self.run.due, retry_in, self.run.token)

    def _end(self, outcome: str, **details: Any) -> float | None:
        """Record the end. Returns the back-off if the window is to be run again."""
        from onebeat.jobs import records

        now = self._stores.redis.fresh_now()
        run = self.run._replace(outcome=outcome, ended_at=now, **details)
        after = self._stores.record(
            lambda db: records.finish(db, [(self._facts, run)], self._stores.redis.now())
        )
        if outcome == rules.RAN or not self._job.safe_to_repeat:
            return None
        if after:
            return rules.backoff(after[run.job].failures)
        # Without a count of failures, waiting out the window's age doubles the wait each time.
        return min(max(now - run.due, rules.backoff(1)), rules.LONGEST_BACKOFF)

    def _leave(self, retry_in: float | None) -> None:
        """End the lease: the window is done, or is to be tried again after `retry_in`."""
        stores, run = self._stores, self.run
        if retry_in is None:
            due = max(run.due, self._mark)
            stores.hold([(run.job, due, self._job.schedule.after(due))], run.token)
        else:
            stores.wake_again(run.job, run.due, retry_in, run.token)
            stores.release([run.job], run.token)


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
