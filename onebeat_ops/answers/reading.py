"""What the answers share: the clock, and counts that stop early."""

import contextlib
from dataclasses import dataclass

from onebeat.errors import Unavailable
from onebeat.runtime import Runtime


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


def now(runtime: Runtime) -> float:
    """Redis's clock, by which the ledger's times were written, or ours if Redis is down."""
    with contextlib.suppress(Unavailable):
        runtime.redis.sync_clock()
    return runtime.redis.now()
