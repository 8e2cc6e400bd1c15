"""What a pass found and did."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

Outcome = Literal["written", "conflict", "refused", "proposed", "waiting", "stopped"]


@dataclass(frozen=True, slots=True)
class Change:
    """One row's change of state, in the table's own words.

    It was `written`; or met a `conflict`, because the row had changed; or was `refused` by the
    database. It is `proposed` by a preview, `waiting` for a second 404, or `stopped` by the guard.
    """

    row_id: str
    sandbox_id: str
    old: str
    new: str
    outcome: Outcome

    def __str__(self) -> str:
        return f"{self.row_id}: {self.old} -> {self.new} ({self.outcome})"


@dataclass
class Report:
    rows: int
    sandboxes: int
    changes: list[Change] = field(default_factory=list)
    orphans: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """Sandboxes whose rows were left alone, with the reason."""
    stop: str | None = None
    """Why the guard stopped the pass."""

    def summary(self) -> dict[str, object]:
        """Counts, short enough for a task's result. Most are left out when they are zero."""
        counts = Counter(change.outcome for change in self.changes)
        rare = {"orphans": len(self.orphans), "skipped": len(self.skipped), "stop": self.stop}
        return {
            "rows": self.rows,
            "sandboxes": self.sandboxes,
            "changed": counts.pop("written", 0),
            **{str(outcome): count for outcome, count in sorted(counts.items())},
            **{name: value for name, value in rare.items() if value},
        }
