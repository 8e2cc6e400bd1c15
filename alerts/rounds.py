"""Splits a batch in which keys recur, so that each key's order is kept."""

from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar


class _Keyed(Protocol):
    @property
    def key(self) -> str: ...


T = TypeVar("T", bound=_Keyed)


def rounds(items: Iterable[T], alike: Callable[[T, T], bool]) -> list[list[list[T]]]:
    """Rounds to take in turn. In each, a key has one run of its items, which are all `alike`."""
    found: list[list[list[T]]] = []
    latest: dict[str, tuple[list[T], int]] = {}
    for item in items:
        run, depth = latest.get(item.key, (None, 0))
        if run and alike(item, run[0]):
            run.append(item)
            continue
        if depth == len(found):
            found.append([])
        found[depth].append(run := [item])
        latest[item.key] = run, depth + 1
    return found
