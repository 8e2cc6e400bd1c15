"""Publish until started: what beat does about a pending run that no worker has begun.

A message that waits in a queue needs no copy, so one is published only on a sign of its loss.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

import sqlalchemy as sa

from onebeat import runtime
from onebeat.claims import Claim
from onebeat.errors import Unavailable
from onebeat.jobs import queues, records, rules, sightings, transitions
from onebeat.jobs.entries import Entry
from onebeat.jobs.model import (
    BARE,
    EXPIRED,
    FAILED,
    IN_DOUBT,
    PLAIN,
    QUEUED,
    RETRYING,
    SAFE,
    SENT,
    UNKNOWN,
    WRAPPED,
    Ending,
    JobState,
    Pending,
)
from onebeat.jobs.outbox import FIRST_CHECK, Outbox, Source
from onebeat.jobs.publishing import Message
from onebeat.jobs.stores import attempt_name
from onebeat.jobs.tables import pending

_BATCH = 500
_LONGEST_WAIT = 30.0
_FIRST_BLIND_COPY = 60.0
_GIVE_UP_AFTER = 3600.0


class Step(Enum):
    WAIT = auto()
    PUBLISH = auto()
    FORGET = auto()


class Evidence(NamedTuple):
    claim: Claim | None
    """The run's claim in Redis, or None if Redis is down."""
    wiped_at: float
    """When Redis was last found empty."""
    broker_is_redis: bool
    queue_depth: int
    only_other_workers: bool
    """Workers take from its queue, and none of them claims."""
    split_ledger: bool


def decide(run: Pending, job: JobState, seen: Evidence, now: float) -> Step | Ending:
    """What to do about a pending run whose `check_at` has passed. An `Ending` closes it."""
    is_window, claim = run.mode != PLAIN, seen.claim
    if claim is None and run.mode != SAFE:
        return Step.WAIT
    if (is_window and job.token) or (claim and claim.leased_until > now):
        return Step.WAIT
    if run.state == RETRYING:
        lost = Ending(UNKNOWN, "it asked for a retry, which no worker was seen to start")
        return Step.WAIT if seen.queue_depth else lost
    done_elsewhere = claim is not None and (claim.mark or 0) >= run.due
    if is_window and not run.manual and (done_elsewhere or rules.is_settled(job, run.due)):
        return Step.FORGET
    if done_elsewhere and not is_window:
        return Ending(SENT)
    retry_at = rules.retry_at(job, run.due) if is_window else None
    if run.expires_at and now > run.expires_at:
        return Step.FORGET if retry_at else Ending(EXPIRED, "it expired before a worker started it")
    if (job.paused and not run.force) or (retry_at and now < retry_at):
        return Step.WAIT
    published_at = run.published_at or run.recorded_at
    if run.form is None or (retry_at and job.alive_until > published_at):
        return Step.PUBLISH
    wiped = seen.broker_is_redis and seen.wiped_at > published_at
    if run.form == BARE:
        return _decide_bare(run, seen, wiped)
    if not is_window and seen.split_ledger and seen.wiped_at > run.recorded_at:
        return Ending(IN_DOUBT, rules.FORGOTTEN)
    if run.published_at is None or wiped:
        return Step.PUBLISH
    waited, had_waited = now - published_at, published_at - run.recorded_at
    if seen.queue_depth:  # A loss leaves no sign in a backlog, so each doubled wait adds a copy.
        return Step.PUBLISH if waited > max(_FIRST_BLIND_COPY, had_waited) else Step.WAIT
    if run.note and not is_window:  # A worker has dropped it for want of its task.
        if job.alive_until > published_at:  # Another run has found a worker since.
            return Step.PUBLISH
        if now - run.recorded_at > _GIVE_UP_AFTER:
            return Ending(FAILED, run.note)
        if job.queued_due > run.due:  # Only the job's latest run goes on trying.
            return Step.WAIT
    return Step.PUBLISH if waited >= min(had_waited, rules.LONGEST_RESEND) else Step.WAIT


def _decide_bare(run: Pending, seen: Evidence, wiped: bool) -> Step | Ending:
    """A worker that claims nothing may have run it, so it is not published again."""
    if wiped or run.published_at is None:
        if run.mode == SAFE:
            return Step.PUBLISH
        cause = "Redis was wiped while it was queued" if wiped else "its publish was cut short"
        return Ending(IN_DOUBT, f"{cause}, and no worker on its queue claims runs")
    return Step.WAIT if seen.queue_depth and not seen.only_other_workers else Ending(SENT)


class FollowUp:
    def __init__(self, outbox: Outbox, sources: Sequence[Source]) -> None:
        self._outbox, self._stores, self._sources = outbox, outbox.stores, sources
        transport = outbox.app.connection_for_write().transport
        self._broker_is_redis = transport.driver_type == "redis"

    def step(self) -> bool:
        """Look at one batch of pending runs. Returns whether more may be waiting."""
        stores, now = self._stores, self._stores.redis.now()
        if not self._outbox.publisher.up:
            sightings.note_broker_down(runtime.current())
        runs = stores.ledger.read(lambda db: _to_check(db, now))
        if not (runs and self._outbox.publisher.up):
            return False
        entries, evidence = self._entries(runs), self._evidence(runs, now)
        messages = stores.ledger.write(lambda db: self._apply(db, runs, entries, evidence, now))
        if messages:
            self._outbox.publish(messages)
        return len(runs) >= _BATCH

    def _entries(self, runs: Sequence[Pending]) -> dict[str, Entry | None]:
        found: dict[str, Entry | None] = {}
        for source in self._sources:
            if own := [run for run in runs if run.source == source.name]:
                found |= zip((run.id for run in own), source.entries(own), strict=True)
        return found

    def _evidence(self, runs: Sequence[Pending], now: float) -> dict[str, Evidence]:
        stores, outbox = self._stores, self._outbox
        seen = stores.ledger.read(lambda db: sightings.recent(db, now))
        depths = queues.depths(outbox.publisher, {run.queue for run in runs if run.queue})
        unclaimed = {
            run.queue
            for run in runs
            if run.form == BARE
            and depths.get(run.queue)
            and not seen.has_claiming_worker(run.queue, now - sightings.ALIVE_FOR)
        }
        others = unclaimed and unclaimed & queues.consumed(outbox.app)
        claims: dict[str, Claim] = {}
        wiped_at = 0.0
        with suppress(Unavailable):
            wiped_at = stores.redis_remembers_since()
            plain = {r.id: attempt_name(r.job, r.due, r.retries) for r in runs if r.mode == PLAIN}
            windows = {run.id: run.job for run in runs if run.mode != PLAIN}
            claims |= zip(plain, stores.attempts.peek(plain.values()), strict=True)
            claims |= zip(windows, stores.windows.peek(windows.values()), strict=True)
        return {
            run.id: Evidence(
                claim=claims.get(run.id),
                wiped_at=wiped_at,
                broker_is_redis=self._broker_is_redis,
                queue_depth=depths.get(run.queue, 0),
                only_other_workers=run.queue in others,
                split_ledger=seen.split_ledger,
            )
            for run in runs
        }

    def _apply(
        self,
        db: sa.Connection,
        runs: Sequence[Pending],
        entries: Mapping[str, Entry | None],
        evidence: Mapping[str, Evidence],
        now: float,
    ) -> list[Message]:
        jobs = records.lock(db, {run.job for run in runs})
        current = records.pending_by_id(db, [run.id for run in runs])
        seen = sightings.recent(db, now)
        messages, ends, forgotten = [], [], []
        changes: list[tuple[Pending, Pending] | tuple[JobState, JobState]] = []
        for run in runs:
            if current.get(run.id) != run:  # A worker or another beat has got to it.
                continue
            job, entry = jobs.get(run.job), entries.get(run.id)
            step = decide(run, job, evidence[run.id], now) if job else Step.FORGET
            if job and job.retired_at and not entry and isinstance(step, Step):
                changes.append((run, run._replace(check_at=None, overdue_at=None)))
            elif isinstance(step, Ending):
                ends.append((run, step))
            elif step is Step.FORGET:
                forgotten.append(run.id)
                if job and job.due < run.due:  # It ran on a replica that has a ledger of its own.
                    changes.append((job, job._replace(due=run.due, start=run.start)))
            elif step is Step.PUBLISH and entry:
                messages.append(Message(entry, self._outbox.addressed(entry, run, seen, now)))
                changes.append((run, messages[-1].run))
                if _went_to_another_worker(run, evidence[run.id], seen):
                    sightings.forget_worker(db, run.queue)  # So that later runs go bare.
            else:
                wait = min(max((now - run.recorded_at) / 4, FIRST_CHECK), _LONGEST_WAIT)
                changes.append((run, run._replace(check_at=now + wait)))
        records.update(db, changes)
        records.drop_pending(db, forgotten)
        if ends:
            transitions.close_unstarted(db, ends, self._stores.replica, now)
        return messages


def _went_to_another_worker(run: Pending, evidence: Evidence, seen: sightings.Sightings) -> bool:
    """Its message was taken well after the last claiming worker had gone, as after a rollback."""
    if run.form != WRAPPED or run.published_at is None or evidence.queue_depth:
        return False
    had_gone = not seen.has_claiming_worker(run.queue, run.published_at - sightings.ALIVE_FOR)
    return had_gone and evidence.wiped_at < run.published_at


def _to_check(db: sa.Connection, now: float) -> list[Pending]:
    return [
        run
        for state in (QUEUED, RETRYING)
        for run in records.pending_where(
            db, pending.c.state == state, pending.c.check_at <= now, by="check_at", limit=_BATCH
        )
    ]
