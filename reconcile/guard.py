"""Tells a plausible loss of sandboxes from a wrong account or a provider that has lost track."""

from collections.abc import Set

from reconcile.diff import Diff

# A share says little about a small table: this many may always go, unless none is left.
_FEW = 10
_FEW_IF_NONE_IS_LEFT = 2


def objection(diff: Diff, expected: Set[str], max_missing: float) -> str | None:
    """Why the pass must stop, if it must.

    `expected` are missing by an operator's approval, or since a pass that was let through.
    """
    new = len(diff.missing - expected)
    few = _FEW_IF_NONE_IS_LEFT if len(diff.missing) == diff.sandboxes else _FEW
    if new <= few or new <= max_missing * diff.sandboxes:
        return None
    return f"{new:,} of the table's {diff.sandboxes:,} sandboxes are missing from the listing"
