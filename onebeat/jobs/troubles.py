"""What is wrong with the jobs, as facts. `alerts.watchdog` puts them into words."""

from contextlib import suppress

import sqlalchemy as sa

from onebeat.errors import Unavailable
from onebeat.jobs import records, report
from onebeat.jobs.rules import Facts
from onebeat.jobs.schedules import DAY, load
from onebeat.jobs.stores import Stores
from onebeat.jobs.tables import jobs

OVERDUE, STUCK = "overdue", "stuck"

# A crash that is retaken at once must stand for long enough that a watchdog sees it.
_SHORTEST_INCIDENT = 6.0
_STUCK_AFTER = 900.0


def bury_the_dead(stores: Stores) -> None:
    """Close the runs that neither store has heard from for a whole lease."""
    now = stores.redis.now()
    if names := stores.ledger.read(lambda db: records.lapsed(db, now)):
        with suppress(Unavailable):
            claims = zip(names, stores.claims.peek(names), strict=True)
            names = [name for name, claim in claims if claim.leased_until <= now]
        stores.ledger.write(lambda db: records.bury(db, names, now))


def find(db: sa.Connection, now: float) -> list[tuple[str, Facts]]:
    """Each trouble with its job: OVERDUE, STUCK, or the outcome of a run that went wrong."""

    def where(condition: sa.ColumnElement[bool]) -> list[Facts]:
        rows = db.execute(sa.select(jobs).where(condition, ~jobs.c.paused)).all()
        return list(map(Facts._make, rows))

    incidents = where(jobs.c.incident_at.is_not(None) & (jobs.c.incident_at > 0))
    overdue = where(jobs.c.overdue_at > now - report.OVERDUE_FOR)
    running = where(jobs.c.token.is_not(None) & (jobs.c.alive_until > now))
    return [
        *((str(facts.incident), facts) for facts in incidents if _still_stands(facts, now)),
        *((OVERDUE, facts) for facts in overdue),
        *((STUCK, facts) for facts in running if _is_stuck(facts, now)),
    ]


def _still_stands(facts: Facts, now: float) -> bool:
    at = facts.incident_at or 0
    recovered = not facts.failures or (facts.succeeded_at or 0) > at
    forgotten = facts.seen_at < now - (report.UNSCHEDULED_AFTER if facts.since else DAY)
    return at > now - _SHORTEST_INCIDENT or not (recovered or forgotten)


def _is_stuck(facts: Facts, now: float) -> bool:
    """A run with no time limit may hang for ever, and keeps out every later window."""
    return now - load(facts.schedule).after(facts.started_at) > _STUCK_AFTER
