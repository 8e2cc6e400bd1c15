"""Starting one of an app's jobs on a worker now, with or without a beat, and awaiting its end."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import sqlalchemy as sa

from onebeat.broker import Publisher
from onebeat.jobs import control, entries, identity, records, report, sightings, transitions
from onebeat.jobs.entries import Entry
from onebeat.jobs.model import EXPIRED, QUEUED, Ending, Pending
from onebeat.jobs.outbox import Outbox
from onebeat.jobs.publishing import Message
from onebeat.jobs.report import NoSuchJob, RunStatus
from onebeat.jobs.rescue import Rescuer
from onebeat.jobs.stores import Stores
from onebeat.runtime import Runtime
from onebeat.settings.sections import suggest

__all__ = ["NoSuchJob", "start", "wait"]


def start(
    runtime: Runtime, name: str, force: bool = False, within: float = control.START_WITHIN
) -> Pending:
    """Publish a run of the job here if the app has its entry, and otherwise ask the beats to.

    Raises LookupError unless `name` means one job that may run.
    """
    ledger, now = runtime.ledger, runtime.redis.fresh_now()
    own = _entries(runtime) if runtime.app else []
    entry = _named(own, name)
    if not entry:
        try:
            return ledger.write(lambda db: control.request_run(db, name, now, force, within))
        except NoSuchJob as error:
            hint = suggest(name, [each.label or each.name for each in own])
            raise NoSuchJob(name, hint or error.hint) from None

    with closing(Publisher(runtime)) as publisher:
        outbox = Outbox(SimpleNamespace(app=runtime.app), runtime.part(Stores), publisher)

        def record(db: sa.Connection) -> Message:
            records.lock_or_add(db, [entry.new_job(since=None)])
            run = control.request_run(db, entry.job, now, force, within)._replace(mode=entry.mode)
            addressed = outbox.addressed(entry, run, sightings.recent(db, now), now)
            records.update(db, [(run, addressed)])
            return Message(entry, addressed)

        outbox.publish([message := ledger.write(record)])
    return message.run


def wait(runtime: Runtime, run: Pending, tell: Callable[[str], object] | None = None) -> RunStatus:
    """The run once it has ended or expired. `tell` hears of each state before that."""
    shown = None
    while True:
        runtime.part(Rescuer).end_dead_runs()
        status = runtime.ledger.read(lambda db: report.run(db, run.job, run.id))
        if status and status.has_ended:
            return status
        if status and status.outcome != shown:
            shown = status.outcome
            if tell:
                tell(shown)
        if (now := runtime.redis.now()) > (run.expires_at or 0) and shown == QUEUED:
            runtime.ledger.write(partial(_expire, run=run, now=now))
        time.sleep(0.1)


def _expire(db: sa.Connection, run: Pending, now: float) -> None:
    records.lock(db, [run.job])
    owed = records.pending_by_id(db, [run.id]).get(run.id)
    if owed and owed.state == QUEUED and not records.read(db, [run.job])[run.job].token:
        cause = owed.note or (
            f"no worker on the queue {owed.queue} reported its start in time"
            if owed.published_at
            else "it was not published in time; check the beats and the broker"
        )
        transitions.close_unstarted(db, [(owed, Ending(EXPIRED, cause))], "", now)


def _entries(runtime: Runtime) -> list[Entry]:
    app: Any = runtime.app
    own = list(entries.read(app, entries.definitions(app)).values())
    identities = runtime.ledger.read(lambda db: identity.identify(db, own))
    return [replace(entry, job=identities[entry.name]) for entry in own]


def _named(own: list[Entry], name: str) -> Entry | None:
    for field in ("name", "label", "task"):
        matches = [entry for entry in own if getattr(entry, field) == name]
        if len(matches) > 1:
            names = ", ".join(entry.label or entry.name for entry in matches[:10])
            raise LookupError(f"{name!r:.100} means several jobs; name one of {names}")
        if matches:
            return matches[0]
    return None
