"""Counts that stop early, so that an answer's work does not grow with the ledger."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa


@dataclass(frozen=True)
class Count:
    number: int
    exact: bool = True
    """False if counting stopped at `number`, and there are more."""

    @classmethod
    def up_to(cls, most: int, found: int) -> "Count":
        """The count of a query that was limited to `most` + 1 rows."""
        return cls(min(found, most), found <= most)

    def __str__(self) -> str:
        return f"{self.number:,}" if self.exact else f"over {self.number:,}"


def count(db: sa.Connection, query: "sa.Select[Any]", most: int) -> Count:
    found = db.scalar(sa.select(sa.func.count()).select_from(query.limit(most + 1).subquery()))
    return Count.up_to(most, found or 0)


def total(counts: Collection[Count]) -> Count:
    return Count(sum(each.number for each in counts), all(each.exact for each in counts))
