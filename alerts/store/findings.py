"""What a query check knows of its rows from earlier runs."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import sqlalchemy as sa

from alerts.alert import key_range
from alerts.incidents import CHECK
from alerts.store.tables import incidents, streaks, windows
from onebeat.ledger.prepared import Prepared
from onebeat.ledger.schema import replace


class Known(NamedTuple):
    """A key that was raised and not resolved since."""

    is_open: bool
    is_mine: bool
    """Whether the check keeps its incident open, and has not said that it is over."""
    cleared_at: float | None
    """When the check stopped finding it, if its window is still open."""


class Streak(NamedTuple):
    runs: int
    counted_window: float


def unresolved(db: sa.Connection, kind: str, now: float) -> dict[str, Known]:
    """One with no subject was not raised by a row, and is left out."""
    span = {"first": key_range(kind, subjectless=True)[1], "last": key_range(kind)[1], "now": now}
    return {row[0]: Known._make(row[1:]) for row in _UNRESOLVED.rows(db, span)}


def read_streaks(db: sa.Connection, kind: str) -> dict[str, Streak]:
    rows = db.execute(streaks.select().where(_streaks_of(kind)))
    return {row.key: Streak(row.runs, row.counted_window) for row in rows}


def replace_streaks(db: sa.Connection, kind: str, found: Mapping[str, Streak]) -> None:
    db.execute(streaks.delete().where(_streaks_of(kind)))
    _SAVE_STREAKS.run(db, *({"key": key, **found[key]._asdict()} for key in sorted(found)))


def _streaks_of(kind: str) -> sa.ColumnElement[bool]:
    first, last = key_range(kind)
    return (streaks.c.key >= first) & (streaks.c.key < last)


_its, _now = incidents.c, sa.bindparam("now", type_=sa.Double)
_UNRESOLVED = Prepared(
    sa.select(
        windows.c.key,
        _its.ending.is_(None) & (_its.ends_at > _now),
        (_its.source == CHECK) & _its.recovers_at.is_(None),
        sa.case(((_its.ending == "cleared") & (windows.c.ends_at > _now), _its.ends_at)),
    )
    .select_from(windows.outerjoin(incidents, _its.id == windows.c.incident_id))
    .where(windows.c.key >= sa.bindparam("first"), windows.c.key < sa.bindparam("last"))
    .where(windows.c.firing)
)
_SAVE_STREAKS = Prepared(partial(replace, table=streaks))
