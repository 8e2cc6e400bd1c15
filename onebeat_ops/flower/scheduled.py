"""The jobs that have a button: the app's own entries, and whatever else the beats schedule."""

from typing import NamedTuple

import sqlalchemy as sa

from onebeat.jobs import entries, records
from onebeat.jobs.model import SAFE, JobState
from onebeat.jobs.schedules import load
from onebeat.jobs.tables import jobs
from onebeat.runtime import Runtime
from onebeat_ops.answers.paging import mentions


class Listed(NamedTuple):
    name: str
    task: str
    schedule: str
    paused: bool


class Listing(NamedTuple):
    jobs: list[Listed]
    is_cut: bool


class Scheduled:
    def __init__(self, runtime: Runtime) -> None:
        self._ledger = runtime.ledger
        # The app's own entries, which the ledger lacks until a beat has started.
        own = entries.read(runtime.app, entries.definitions(runtime.app))
        self._own = {entry.name: entry.new_job(since=None) for entry in own.values()}

    def find(self, search: str, limit: int) -> Listing:
        """The first jobs by name that have each word of `search` in their name or task."""
        words, shown = search.lower().split(), sa.func.coalesce(jobs.c.title, jobs.c.name)
        found = {
            name: job
            for name, job in self._own.items()
            if all(word in f"{name} {job.task}".lower() for word in words)
        }
        scheduled = jobs.c.source.is_not(None), jobs.c.retired_at.is_(None)
        wanted = *scheduled, *mentions(search, shown, jobs.c.task)

        def read(db: sa.Connection) -> list[JobState]:
            own = records.identities(db, sorted(found)[:limit]).values()
            others = records.jobs_where(db, *wanted, by="name", limit=limit + 1)
            return [*records.read(db, own).values(), *others]

        found |= {job.shown: job for job in self._ledger.read(read)}
        listed = [
            Listed(name, job.task, load(job.schedule).words, bool(job.paused))
            for name, job in sorted(found.items())[:limit]
        ]
        return Listing(listed, len(found) > limit)

    def may_force(self, name: str) -> bool:
        """Whether the job is safe to repeat and not paused. Force would override a pause."""
        job = self._ledger.read(lambda db: records.job_named(db, name)) or self._own.get(name)
        return bool(job and job.mode == SAFE and not job.paused)
