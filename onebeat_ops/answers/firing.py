"""What is firing, which is every open incident; and the search among all incidents."""

import json
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from alerts import text
from alerts.alert import key_of, key_range
from alerts.incidents import FLAPS_ALLOWED
from alerts.store.incidents import is_open
from alerts.store.tables import alerts, incidents
from onebeat.runtime import Runtime
from onebeat.severities import LEVELS, NAMES
from onebeat_ops.answers import paging
from onebeat_ops.answers.counts import Count, count, total
from onebeat_ops.answers.incidents import Incident, read
from onebeat_ops.answers.paging import Condition, Page, holds_of, mentions, words_of

MOST_COUNTED = 10_000
STATES = ("firing", "unacknowledged", "acknowledged", "stale", "flapping", "closed", "all")
_MARKS = ("acknowledged", "stale", "flapping")
_WORST_FIRST = sorted(NAMES, reverse=True)
_own, _latest = incidents.c, alerts.alias("latest")


@dataclass(frozen=True)
class Firing:
    alerts: list[Incident]
    """The most severe first. Of those, the ones that wait for an answer, and then the newest."""
    count: Count
    by_severity: dict[str, int]
    """Each is counted up to `MOST_COUNTED`."""
    by_state: dict[str, int]
    """How many of those counted are acknowledged, stale and flapping."""


@dataclass(frozen=True)
class Search:
    state: str = "firing"
    severity: str = ""
    kind: str = ""
    subject: str = ""
    """Together with a kind, it names one key."""
    text: str = ""
    """Words, each of which must be in the latest alert's title, kind, subject or labels."""


def firing(runtime: Runtime, limit: int = 50) -> Firing:
    now = runtime.redis.fresh_now()
    tallies = runtime.ledger.read(lambda db: [_tally(db, level, now) for level in _WORST_FIRST])
    counts = [Count.up_to(MOST_COUNTED, tally[0]) for tally in tallies]
    page = runtime.ledger.read(lambda db: _find(db, Search(), "", limit, now))
    return Firing(
        read(runtime, page.rows, now),
        total(counts),
        {NAMES[level]: each.number for level, each in zip(_WORST_FIRST, counts, strict=True)},
        {mark: sum(tally[i] for tally in tallies) for i, mark in enumerate(_MARKS, 1)},
    )


def search(runtime: Runtime, wanted: Search, after: str = "", limit: int = 50) -> Page[Incident]:
    """Raises ValueError for a search that makes no sense."""
    if wanted.state not in STATES:
        raise ValueError(f"the state must be one of {', '.join(STATES)}")
    if wanted.severity and wanted.severity not in LEVELS:
        raise ValueError("the severity must be one of P0, P1, P2 and P3")
    now = runtime.redis.fresh_now()
    page = runtime.ledger.read(lambda db: _find(db, wanted, after, limit, now))
    return Page(read(runtime, page.rows, now), page.after, page.is_cut)


def _states(now: float) -> dict[str, Condition]:
    """What each state asks of an open incident, beyond being open."""
    return {
        "unacknowledged": _own.acked_until <= now,
        "acknowledged": _own.acked_until > now,
        "stale": _own.expires_at < now,
        "flapping": _own.flaps >= FLAPS_ALLOWED,
    }


def _tally(db: sa.Connection, level: int, now: float) -> tuple[int, ...]:
    marks = (sa.case((_states(now)[mark], 1)).label(mark) for mark in _MARKS)
    mine = sa.select(*marks).where(is_open(now), _own.level == level).order_by(_own.ends_at.desc())
    some = mine.limit(MOST_COUNTED + 1).subquery()
    return tuple(db.execute(sa.select(sa.func.count(), *map(sa.func.count, some.c))).one())


def _find(db: sa.Connection, wanted: Search, after: str, limit: int, now: float) -> Page[Any]:
    """Open incidents are read from their own index. Any other is found by its first alert."""
    conditions = [each for state, each in _states(now).items() if state == wanted.state]
    words = [_mentions(word) for word in words_of(wanted.text)]
    if wanted.subject and not wanted.kind:
        words.append(_latest.c.subject == text.fit(wanted.subject, text.SUBJECT))
    conditions += [_own.kind == wanted.kind] if wanted.kind else []
    conditions += [holds_of(_latest.c.id == _own.alert_id, words)] if words else []
    levels = [LEVELS[wanted.severity]] if wanted.severity else _WORST_FIRST
    few = _few_alerts(db, wanted)
    if few is None and wanted.state not in ("closed", "all"):
        parts = {NAMES[level]: is_open(now) & (_own.level == level) for level in levels}
        return paging.scan(db, parts, _own["ends_at", "opened_at", "id"], conditions, after, limit)
    if wanted.state != "all":
        conditions.append(~is_open(now) if wanted.state == "closed" else is_open(now))
    first = (alerts if few is None else few).c
    is_wanted = holds_of(_own.id == first.id, [*conditions, _own.level.in_(levels)])
    return paging.scan(db, {"": sa.true()}, first["accepted_at", "id"], [is_wanted], after, limit)


def _mentions(word: str) -> Condition:
    """Labels are shown as name=value, and stored as JSON."""
    name, equals, value = word.partition("=")
    stored = json.dumps({name: value} if equals else word)[1:-1]
    [in_text] = mentions(word, *_latest.c["title", "kind", "subject"])
    return in_text | _latest.c.labels.icontains(stored, autoescape=True)


def _few_alerts(db: sa.Connection, wanted: Search) -> sa.Subquery | None:
    """The alerts of one key or of a rare kind, which a scan in any other order might not reach."""
    if not wanted.kind:
        return None
    query = sa.select(*alerts.c["accepted_at", "id"])
    if wanted.subject:
        return query.where(alerts.c.key == key_of(wanted.kind, wanted.subject)).subquery()
    first, last = key_range(wanted.kind)
    query = query.where(alerts.c.key >= first, alerts.c.key < last).order_by(alerts.c.key)
    is_rare = count(db, query.with_only_columns(alerts.c.key), paging.MOST_SCANNED).exact
    return query.limit(paging.MOST_SCANNED).subquery() if is_rare else None
