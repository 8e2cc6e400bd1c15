"""One commit for all the threads that are waiting for one."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from alerts.alert import Outcome
from alerts.policy import Draft

_LARGEST = 1000


@dataclass(eq=False, slots=True)
class Call:
    drafts: Sequence[Draft]
    owner: str
    """Who may have the leases on their claims."""
    outcomes: Mapping[str, Outcome] | None = None
    is_done: bool = False


class GroupCommit:
    def __init__(self, commit: Callable[[Sequence[Call]], Mapping[str, Outcome]]) -> None:
        self._commit = commit
        self._waiting: list[Call] = []
        self._is_committing = False
        self._changed = threading.Condition(threading.Lock())

    def submit(self, call: Call) -> Mapping[str, Outcome] | None:
        """The outcomes by key. The thread that commits raises any error; the others get None."""
        with self._changed:
            self._waiting.append(call)
            while self._is_committing and not call.is_done:
                self._changed.wait()
            if call.is_done:
                return call.outcomes
            self._is_committing, calls = True, self._take(call)
        outcomes = None
        try:
            outcomes = self._commit(calls)
            return outcomes
        finally:
            with self._changed:
                for each in calls:
                    each.outcomes, each.is_done = outcomes, True
                self._is_committing = False
                self._changed.notify_all()

    def _take(self, first: Call) -> list[Call]:
        """`first`, and those that wait and share no key with it or with one another."""
        taken, left, keys = [first], list[Call](), {draft.key for draft in first.drafts}
        for call in self._waiting:
            if call is not first:
                its = {draft.key for draft in call.drafts}
                fits = keys.isdisjoint(its) and len(keys) + len(its) <= _LARGEST
                (taken if fits else left).append(call)
                keys |= its
        self._waiting = left
        return taken
