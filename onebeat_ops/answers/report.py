"""A span in figures: the noisiest kinds, the time to acknowledge, and the jobs that failed."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from alerts.store.tables import alerts, incidents
from onebeat.jobs import records
from onebeat.jobs.tables import runs
from onebeat.ledger import Ledger
from onebeat.ledger.schema import Row
from onebeat.runtime import Runtime

STEP = 20_000
"""How many rows one query reads."""
_WENT_WRONG = ("failed", "crashed", "timed out", "in doubt", "expired")
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_BUCKETS = (_MINUTE, 5 * _MINUTE, 15 * _MINUTE, _HOUR, 3 * _HOUR, 6 * _HOUR, _DAY, 7 * _DAY)
_MOST_BUCKETS = 60
_FOLLOW_UPS = ("reminder", "escalation")


@dataclass(frozen=True)
class KindFigures:
    kind: str
    incidents: int
    """Those that opened in the span."""
    alerts: int
    """Those that were accepted."""
    repeats: int
    """The repeats of those alerts that were held back."""
    follow_ups: int
    """Reminders and escalation steps."""
    acknowledged: int
    time_to_acknowledge: float | None
    """The median, from an incident's opening to its first acknowledgement."""
    over_time: dict[int, int]
    """Its alerts, by the start of their bucket."""


@dataclass(frozen=True)
class JobFigures:
    job: str
    runs: int
    failures: int
    failed_at: float
    """The latest failure."""


@dataclass(frozen=True)
class Report:
    since: float
    until: float
    alerts_since: float
    runs_since: float
    """Each is later than `since` if reading stopped there."""
    bucket: int
    kinds: list[KindFigures]
    """The most alerts first."""
    time_to_acknowledge: float | None
    slowest_acknowledgement: float | None
    jobs: list[JobFigures]
    """Only those that failed, the most failures first."""


def report(runtime: Runtime, since: float, brief: bool = False) -> Report:
    """If `brief`, it reads only the latest `STEP` messages and runs, and says from when."""
    ledger, now = runtime.ledger, runtime.redis.fresh_now()
    most = 1 if brief else math.inf
    spans = list(_spans(ledger, alerts.c.accepted_at, since, most))
    run_spans = list(_spans(ledger, runs.c.started_at, since, most))
    length = now - spans[-1][0]
    bucket = next((b for b in _BUCKETS if length <= b * _MOST_BUCKETS), 30 * _DAY)
    waits: dict[str, list[float]] = defaultdict(list)
    for _, kind, wait in set(_rows(ledger, _acknowledgements(), alerts.c.accepted_at, spans)):
        waits[kind].append(max(wait, 0))
    every_wait = [wait for its in waits.values() for wait in its]
    return Report(
        since=since,
        until=now,
        alerts_since=spans[-1][0],
        runs_since=run_spans[-1][0],
        bucket=bucket,
        kinds=_kinds(_rows(ledger, _tallies(bucket), alerts.c.accepted_at, spans), waits, bucket),
        time_to_acknowledge=statistics.median(every_wait) if every_wait else None,
        slowest_acknowledgement=max(every_wait, default=None),
        jobs=_jobs(ledger, run_spans),
    )


def _spans(
    ledger: Ledger, time: sa.Column[float], since: float, most: float
) -> Iterator[tuple[float, float]]:
    """Spans of about `STEP` rows each, from now back to `since`, but at most `most` of them."""
    end, taken = 1e18, 0
    while end > since and taken < most:
        edge = sa.select(time).where(time >= since, time < end).order_by(time.desc())
        query = edge.offset(STEP - 1).limit(1)
        start = ledger.read(lambda db: db.scalar(query)) or since  # noqa: B023
        yield start, end
        end, taken = start, taken + 1


def _rows(
    ledger: Ledger,
    query: "sa.Select[*tuple[Any, ...]]",
    time: sa.Column[float],
    spans: Sequence[tuple[float, float]],
) -> Iterator[Row]:
    for start, end in spans:
        within = query.where(time >= start, time < end)
        yield from ledger.read(lambda db: db.execute(within).all())  # noqa: B023


def _tallies(bucket: int) -> "sa.Select[*tuple[Any, ...]]":
    """A group's own messages are left out: its members are counted."""
    own = alerts.c
    is_alert = (own.event == "firing") & (own.reason != "route")
    # The cast rounds on PostgreSQL and truncates on SQLite, which moves an edge by half a second.
    place = (sa.cast(own.accepted_at, sa.BigInteger) // bucket).label("place")
    return (
        sa.select(
            own.kind,
            place,
            sa.func.count().filter(own.id == own.incident_id).label("incidents"),
            sa.func.count().filter(is_alert).label("alerts"),
            sa.func.sum(own.repeats).label("repeats"),
            sa.func.count().filter(own.event.in_(_FOLLOW_UPS)).label("follow_ups"),
        )
        .where(~own.is_resolve)
        .group_by(own.kind, sa.text("place"))
    )


def _acknowledgements() -> "sa.Select[*tuple[Any, ...]]":
    wait = sa.select(incidents.c.acked_at - incidents.c.opened_at)
    wait = wait.where(incidents.c.id == alerts.c.incident_id)
    query = sa.select(*alerts.c["incident_id", "kind"], wait.scalar_subquery())
    return query.where(alerts.c.event == "acknowledged", wait.scalar_subquery().is_not(None))


def _kinds(rows: Iterator[Row], waits: dict[str, list[float]], bucket: int) -> list[KindFigures]:
    sums: dict[str, Counter[str]] = defaultdict(Counter)
    over_time: dict[str, Counter[int]] = defaultdict(Counter)
    for row in rows:
        sums[row.kind].update({name: int(getattr(row, name)) for name in row._fields[2:]})
        over_time[row.kind][row.place * bucket] += row.alerts
    found = [
        KindFigures(
            kind,
            **its,
            acknowledged=len(waits[kind]),
            time_to_acknowledge=statistics.median(waits[kind]) if waits[kind] else None,
            over_time=dict(sorted((+over_time[kind]).items())),
        )
        for kind, its in sums.items()
    ]
    return sorted(found, key=lambda each: (-each.alerts, -each.repeats, each.kind))


def _jobs(ledger: Ledger, spans: Sequence[tuple[float, float]]) -> list[JobFigures]:
    went_wrong = runs.c.outcome.in_(_WENT_WRONG)
    failures, latest = sa.func.count().filter(went_wrong), sa.func.max(runs.c.started_at)
    # Joining nothing to the name keeps the planner from reading the primary key whole.
    job = runs.c.job.concat("").label("its_job")
    query = sa.select(job, sa.func.count(), failures, latest.filter(went_wrong))
    query = query.group_by(sa.text("its_job"))
    if len(spans) == 1:
        query = query.having(failures > 0)
    sums: dict[str, tuple[int, int, float]] = {}
    for name, ran, wrong, at in _rows(ledger, query, runs.c.started_at, spans):
        before = sums.get(name, (0, 0, 0.0))
        sums[name] = before[0] + ran, before[1] + wrong, max(before[2], at or 0)
    failed = {name: its for name, its in sums.items() if its[1]}
    known = ledger.read(lambda db: records.read(db, failed))
    found = [JobFigures(known[n].shown if n in known else n, *its) for n, its in failed.items()]
    return sorted(found, key=lambda each: (-each.failures, each.job))
