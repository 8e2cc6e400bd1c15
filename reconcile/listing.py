"""Reads the provider's whole listing, as ranges of start time side by side."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from threading import Lock

from reconcile.deadline import THREADS, side_by_side
from reconcile.providers import Deadline, Provider, ProviderError, Sandbox
from reconcile.providers.provider import asking

# A range wastes at most one request, at its end. Ten pages a range keep that within a tenth.
SHORTEST_RANGE = 1000


def split(sandboxes: Iterable[Sandbox]) -> list[float]:
    """Start times that cut `sandboxes` into ranges of equal size."""
    starts = sorted(sandbox.started_at for sandbox in sandboxes)
    return sorted({starts[int(len(starts) * cut)] for cut in _cuts(len(starts))})


def guess_splits(provider: Provider, sandboxes: int, now: float, deadline: Deadline) -> list[float]:
    """With no last listing to go by, equal spans of time since the oldest sandbox started."""
    cuts = _cuts(sandboxes) if provider.ordered else []
    first = oldest(provider, deadline) if cuts else None
    return sorted(now - (now - first.started_at) * cut for cut in cuts) if first else []


def oldest(provider: Provider, deadline: Deadline) -> Sandbox | None:
    with asking():
        return next(iter(provider.listing(None, deadline)), None)


def read(
    provider: Provider,
    splits: Sequence[float],
    deadline: Deadline,
    listed: dict[str, Sandbox],
    progress: Callable[[int], None],
) -> None:
    """Fill `listed`, which is complete only if nothing is raised. Any `splits` are right."""
    lock = Lock()

    @asking()
    def read_range(bounds: tuple[float, float]) -> None:
        reached, end = bounds
        for sandbox in provider.listing(reached if math.isfinite(reached) else None, deadline):
            deadline.left()
            if provider.ordered and sandbox.started_at < reached:
                raise ProviderError("the provider's listing is not in the order of start time")
            reached = sandbox.started_at
            if reached >= end:
                return
            with lock:
                # One that resumes meanwhile comes twice, and the later start is the truth.
                if listed.get(sandbox.id, sandbox).started_at <= reached:
                    listed[sandbox.id] = sandbox
                if len(listed) % 100 == 0:
                    progress(len(listed))

    bounds = [-math.inf, *(splits if provider.ordered else ()), math.inf]
    side_by_side(read_range, list(pairwise(bounds)), deadline)
    progress(len(listed))


def _cuts(sandboxes: int) -> list[float]:
    ranges = min(sandboxes // SHORTEST_RANGE, THREADS)
    return [i / ranges for i in range(1, ranges)]
