"""Making a silence, seeing first what it would hold, and ending one."""

import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace

import sqlalchemy as sa

from alerts import silences
from alerts.message import Message
from alerts.silences import Matcher, Silence
from alerts.store import incidents, messages
from alerts.store import silences as stored
from alerts.store.tables import alerts
from alerts.store.tables import incidents as incident_rows
from onebeat import durations, runtime
from onebeat.severities import NAMES
from onebeat_ops.actions.requests import Refused, Request, Result, once

MOST_PREVIEWED = 3_000


@dataclass(frozen=True)
class Preview:
    """What a silence would do to the open incidents, each given as its id and latest alert."""

    held: list[tuple[str, Message]]
    spared: list[tuple[str, Message]]
    """The P0 that meet its conditions, and would go out all the same."""
    is_whole: bool
    """False if more than `MOST_PREVIEWED` are open, and only the most severe were tried."""


def matcher(name: str, value: str) -> Matcher:
    """A condition as people type it. In a kind, `*` is any text."""
    if name == "kind" and "*" in value:
        return Matcher(name, ".*".join(map(re.escape, value.split("*"))), regex=True)
    return Matcher(name, value)


def preview(*each: Sequence[Matcher]) -> Preview:
    """Of one silence with these conditions, or of several together."""
    current = runtime.current()
    now = current.redis.fresh_now()
    trials = [_new(matchers, "a preview", "", now, now + 1) for matchers in each]
    found = current.ledger.read(lambda db: _open_incidents(db, now))
    held: list[tuple[str, Message]] = []
    spared: list[tuple[str, Message]] = []
    for incident_id, alert in found:
        met = [one for one in trials if all(its.matches(alert) for its in one.matchers)]
        if met:
            (held if silences.holding(alert, met) else spared).append((incident_id, alert))
    return Preview(held, spared, len(found) <= MOST_PREVIEWED)


def silence(
    request: Request,
    matchers: Sequence[Matcher],
    reason: str,
    ends_at: float,
    starts_at: float | None = None,
) -> Result:
    """The result's `detail` is the silence."""
    current = runtime.current()
    now = current.redis.fresh_now()
    if not now < ends_at <= now + durations.LONGEST:
        raise Refused("a silence must end in the next ten years")
    new = _new(matchers, reason, request.by, max(starts_at or now, now), ends_at)
    new = replace(new, id=str(uuid.uuid5(uuid.NAMESPACE_OID, repr((request.token, matchers)))))

    def work() -> Result:
        current.ledger.write(lambda db: stored.save(db, new))
        length = durations.spell(round(new.ends_at - new.starts_at))
        words = f"Silenced {conditions(new)} for {length}"
        if new.starts_at > now:
            words += f", starting in {durations.spell(round(new.starts_at - now))}"
        return Result("done", f"{words}.", new.id, detail=new)

    return once(request, "silence", new.id, work)


def end_silence(request: Request, silence_id: str) -> Result:
    current = runtime.current()
    known = current.ledger.read(lambda db: stored.ending_after(db, 0))
    if not (meant := next((each for each in known if each.id == silence_id), None)):
        raise Refused("the ledger has no such silence")

    def work() -> Result:
        now = current.redis.fresh_now()
        if current.ledger.write(lambda db: stored.end(db, silence_id, now)):
            return Result("done", f"Ended the silence of {conditions(meant)}.", silence_id)
        return Result("unchanged", f"The silence of {conditions(meant)} had ended.", silence_id)

    return once(request, "end silence", silence_id, work)


def conditions(silence: Silence) -> str:
    return ", ".join(map(str, silence.matchers))


def _new(
    matchers: Sequence[Matcher], reason: str, author: str, starts_at: float, ends_at: float
) -> Silence:
    try:
        return silences.new(matchers, reason, author, starts_at, ends_at)
    except ValueError as error:
        raise Refused(str(error)) from None


def _open_incidents(db: sa.Connection, now: float) -> list[tuple[str, Message]]:
    own = incident_rows.c
    found: list[tuple[str, Message]] = []
    for level in sorted(NAMES, reverse=True):
        some = sa.select(own.id, own.alert_id).where(incidents.is_open(now), own.level == level)
        its = some.order_by(own.ends_at.desc()).limit(MOST_PREVIEWED + 1 - len(found)).subquery()
        query = sa.select(*messages.COLUMNS, its.c.id).where(alerts.c.id == its.c.alert_id)
        found += [(row[-1], messages.read(row)) for row in db.execute(query)]
    return found
