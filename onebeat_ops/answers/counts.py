"""Counts that stop early, so that an answer's work does not grow with the ledger."""

from dataclasses import dataclass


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
