"""What differs between the user's rows and the provider, and what follows. No I/O."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from reconcile.providers import Sandbox

State = Literal["running", "paused", "gone"]
LIVE: tuple[State, ...] = ("running", "paused")


@dataclass(frozen=True, slots=True)
class Row:
    """A running or paused row, as it was read."""

    id: object
    stored_id: str
    """The sandbox's id as the table spells it."""
    sandbox_id: str
    """The same as the provider lists it."""
    state: State
    version: object = None


@dataclass(frozen=True)
class Diff:
    sandboxes: int
    """How many sandboxes the rows name."""
    doubted: Mapping[str, list[Row]]
    """By sandbox, the rows that the listing does not bear out."""
    missing: frozenset[str]
    """Those of the doubted sandboxes that are not listed at all."""
    unknown: Mapping[str, str]
    """Listed sandboxes that are neither running nor paused, with their state."""
    unclaimed: list[Sandbox]
    """Listed sandboxes that none of the rows names."""


def diff(rows: Iterable[Row], listed: Mapping[str, Sandbox]) -> Diff:
    named = set()
    doubted: dict[str, list[Row]] = {}
    for row in rows:
        named.add(row.sandbox_id)
        sandbox = listed.get(row.sandbox_id)
        if sandbox is None or (sandbox.state != row.state and sandbox.state in LIVE):
            doubted.setdefault(row.sandbox_id, []).append(row)
    return Diff(
        sandboxes=len(named),
        doubted=doubted,
        missing=frozenset(name for name in doubted if name not in listed),
        unknown={one.id: one.state for one in listed.values() if one.state not in LIVE},
        unclaimed=[one for one in listed.values() if one.id not in named],
    )


def is_gone(missing_since: float | None, now: float, period: float) -> bool:
    """Whether a 404 at `now` proves death. One alone does not: a provider's lookup can lag."""
    return missing_since is not None and now - missing_since >= period
