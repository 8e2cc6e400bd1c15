"""Which job an entry of `beat_schedule` is, after a deploy has changed its name, task or arguments.

A job keeps the name that it first had as its identity. Each later name is an alias of that.
"""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from onebeat.jobs import records, rules
from onebeat.jobs.arguments import job_name
from onebeat.jobs.entries import Entry, canonical
from onebeat.jobs.model import PLAIN, JobState
from onebeat.jobs.schedules import load
from onebeat.jobs.tables import aliases, jobs, runs
from onebeat.ledger.schema import replace

_MOST_CANDIDATES = 100_000


def digest(entry: Entry) -> str:
    try:
        return job_name("", canonical([entry.definition.args or [], entry.definition.kwargs]))
    except Exception:  # Publishing will report arguments that cannot be serialised.
        return ""


def identify(db: sa.Connection, entries: Sequence[Entry]) -> dict[str, str]:
    """The identity for each entry's name. No two entries get the same."""
    by_name = records.identities(db, [entry.name for entry in entries])
    known = records.read(db, by_name.values())
    found: dict[str, str] = {}
    taken: set[str] = set()
    # Where two names have meant one job, the one that it bears now keeps it.
    scheduled = {n: known[i] for n, i in by_name.items() if i in known and known[i].since}
    for name, job in sorted(scheduled.items(), key=lambda pair: pair[0] != pair[1].shown):
        if job.name not in taken:
            found[name] = job.name
            taken.add(job.name)
    if new := [entry for entry in entries if entry.name not in found]:
        retiring = [job for job in _candidates(db, new[0].source) if job.name not in taken]
        found |= predecessors(new, retiring)
        taken = set(found.values())
        for entry in new:
            is_free = entry.name not in taken
            found.setdefault(entry.name, entry.name if is_free else job_name(entry.name, "again"))
    return found


def predecessors(entries: Sequence[Entry], retiring: Sequence[JobState]) -> dict[str, str]:
    """The jobs that new `entries` continue: those that differ from them in one respect. Pure."""
    free = {job.name for job in retiring}
    index: dict[tuple[str | None, ...], list[JobState]] = {}
    for job in sorted(retiring, key=lambda job: -job.seen_at):
        index.setdefault(("entry", job.entry), []).append(job)
        index.setdefault(("call", job.task, job.arguments, job.schedule), []).append(job)
    found: dict[str, str] = {}
    for by_entry in (True, False):
        for entry in entries:
            if entry.name in found or (by_entry and not entry.label):
                continue
            call = ("call", entry.task, digest(entry), entry.schedule.text)
            matches = index.get(("entry", entry.label) if by_entry else call, [])
            if match := next((job.name for job in matches if job.name in free), None):
                found[entry.name] = match
                free.remove(match)
    return found


def register(
    db: sa.Connection, entries: Sequence[Entry], started_at: float, now: float
) -> Mapping[str, JobState]:
    """Describe each entry's job as this beat has it."""
    known = records.lock_or_add(db, [entry.new_job(started_at) for entry in entries])
    after = {e.job: _registered(known[e.job], e, started_at, now) for e in entries}
    before = records.identities(db, [entry.name for entry in entries])
    if renamed := {e.name: e.job for e in entries if before[e.name] != e.job}:
        rows = [{"name": name, "job": job} for name, job in renamed.items()]
        db.execute(replace(db.dialect.name, aliases), rows)
        for stray in records.lock(db, renamed).values():
            if stray.since is None and stray.token is None and stray.name != renamed[stray.name]:
                after[renamed[stray.name]] = _absorb(db, after[renamed[stray.name]], stray)
    records.update(db, ((known[name], job) for name, job in after.items()))
    return after


def _absorb(db: sa.Connection, job: JobState, stray: JobState) -> JobState:
    """A worker that was deployed first has run the job under its new name, unknown to beat."""
    db.execute(sa.update(runs).where(runs.c.job == stray.name).values(job=job.name))
    db.execute(sa.delete(jobs).where(jobs.c.name == stray.name))
    return job._replace(due=stray.due, start=stray.start) if stray.due > job.due else job


def _registered(job: JobState, entry: Entry, started_at: float, now: float) -> JobState:
    since = job.since
    # Moving the 09:00 billing to 10:00 in the afternoon must not bill again today, unless
    # today's has not run.
    if since is None or (
        job.schedule != entry.schedule.text
        and load(job.schedule).due(now) <= max(job.due, job.queued_due, since)
    ):
        since = started_at
    job = job._replace(
        task=entry.task,
        schedule=entry.schedule.text,
        # A plain task becomes a WindowTask only with its first run as one: see `Outbox.record`.
        mode=PLAIN if job.mode == PLAIN and job.since else entry.mode,
        entry=entry.label,
        since=since,
        seen_at=now,
        title=None if entry.name == job.name else entry.name,
        source=entry.source,
        arguments=digest(entry),
        listed_at=now,
        retired_at=None,
    )
    expected_at = max(rules.expected_at(job), now + rules.SHORTEST_GRACE)
    return job._replace(expected_at=None if job.paused else expected_at)


def _candidates(db: sa.Connection, source: str) -> list[JobState]:
    """The jobs that this app's beats have had lately, and those that version 0.1 scheduled."""
    listed = jobs.c.listed_at.is_not(None), jobs.c.source == source
    older = jobs.c.source.is_(None), jobs.c.since.is_not(None)
    return [
        *records.jobs_where(db, *listed, by="name", limit=_MOST_CANDIDATES),
        *records.jobs_where(db, *older, by="seen_at", limit=_MOST_CANDIDATES),
    ]
