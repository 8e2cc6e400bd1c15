"""Paging by position in an index, so that a late page costs no more than the first."""

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import sqlalchemy as sa

from alerts import text
from onebeat.ledger.schema import Row

T = TypeVar("T")
Condition = sa.ColumnElement[bool]

MOST_SCANNED = 5_000
_MOST_WORDS = 8


@dataclass(frozen=True)
class Page(Generic[T]):
    rows: list[T]
    after: str | None = None
    """Where the next page begins, unless this is the last."""
    is_cut: bool = False
    """The search stopped after `MOST_SCANNED` rows, before the page was full."""


def scan(
    db: sa.Connection,
    parts: Mapping[str, Condition],
    columns: Iterable[sa.ColumnElement[Any]],
    wanted: Sequence[Condition],
    after: str,
    limit: int,
) -> Page[Any]:
    """The last of `columns`, which is unique, of the next rows that are `wanted`.

    Each part is a range of an index. They are read by name, each with `columns` descending.
    Raises ValueError if `after` is not from a page of the same list.
    """
    order = list(columns)
    first, position = _decode(after, order) if after else ("", None)
    found: list[tuple[str, Row]] = []
    for name in sorted(name for name in parts if name >= first):
        rest = sa.select(*order).where(parts[name]).order_by(*map(sa.desc, order))
        if position and name == first:
            rest = rest.where(sa.tuple_(*order) < position)
        rows = db.execute(_filtered(rest, wanted).limit(limit + 1 - len(found)))
        found += [(name, row) for row in rows]
        ids = [row[-1] for _, row in found]
        if len(found) > limit:
            return Page(ids[:limit], _encode(*found[limit - 1]))
        if wanted and len(edge := db.execute(rest.offset(MOST_SCANNED - 1).limit(2)).all()) > 1:
            return Page(ids, _encode(name, edge[0]), is_cut=len(ids) < limit)
    return Page([row[-1] for _, row in found])


def words_of(search: str) -> list[str]:
    return text.fit(search, text.TITLE).split()[:_MOST_WORDS]


def mentions(search: str, *columns: sa.ColumnElement[str]) -> list[Condition]:
    """That each word of `search` is in one of the columns, in upper or lower case."""
    return [
        sa.or_(*(column.icontains(word, autoescape=True) for column in columns))
        for word in words_of(search)
    ]


def holds_of(row: Condition, conditions: Sequence[Condition]) -> Condition:
    """A test of the one row of another table that `row` names. It is a look-up, never a join."""
    found = sa.select(sa.literal_column("1")).where(row, *conditions).scalar_subquery()
    return found.is_not(None)


def _filtered(rows: "sa.Select[Any]", wanted: Sequence[Condition]) -> "sa.Select[Any]":
    if not wanted:
        return rows
    *order, is_wanted = rows.add_columns(sa.and_(*wanted)).limit(MOST_SCANNED).subquery().c
    return sa.select(*order).where(is_wanted).order_by(*map(sa.desc, order))


def _encode(part: str, position: Row) -> str:
    return base64.urlsafe_b64encode(json.dumps([part, *position]).encode()).decode().rstrip("=")


def _decode(after: str, order: Sequence[sa.ColumnElement[Any]]) -> tuple[str, tuple[Any, ...]]:
    try:
        part, *values = json.loads(base64.urlsafe_b64decode(after + "=="))
        position = tuple(c.type.python_type(v) for c, v in zip(order, values, strict=True))
        if any(isinstance(value, int) and abs(value) >= 2**63 for value in position):
            raise OverflowError
        return str(part), tuple(text.fit(v, 1000) if isinstance(v, str) else v for v in position)
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise ValueError("this address names no page of this list") from None
