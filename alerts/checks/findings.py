"""One run of a query: which of its rows are raised, and what becomes of those that are gone."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from functools import partial

from alerts import conditions, pipeline
from alerts.alert import Alert, key_of
from alerts.store import findings
from alerts.store.findings import Known, Streak
from onebeat import runtime
from onebeat.batches import batched
from onebeat.errors import Unavailable
from onebeat.jobs import current_window


class Findings:
    def __init__(self, kind: str, failures: int, recover_after: float | None) -> None:
        """Call it before the query: a subject that is raised meanwhile has not left the result."""
        self.counts: Counter[str] = Counter()
        self._runtime, self._kind = runtime.current(), kind
        self._failures, self._recover_after = failures, recover_after
        self._known: dict[str, Known] = {}
        self._before: dict[str, Streak] = {}
        self._streaks: dict[str, Streak] = {}
        self._found: set[str] = set()
        self._now, ledger = self._runtime.redis.now(), self._runtime.ledger
        try:
            self._known = ledger.read(lambda db: findings.unresolved(db, kind, self._now))
            if failures > 1:
                self._before = ledger.read(lambda db: findings.read_streaks(db, kind))
        except Unavailable:  # With no ledger, every row is raised and none is resolved.
            self._failures = 1

    def add(self, batch: Sequence[Alert]) -> None:
        keyed = [(key_of(self._kind, alert.subject), alert) for alert in batch]
        self._found.update(key for key, _ in keyed if key in self._known)
        if self._failures > 1:
            keyed = [(key, alert) for key, alert in keyed if self._is_confirmed(key)]
            self.counts["unconfirmed"] += len(batch) - len(keyed)
        known = {key: self._known[key] for key, _ in keyed if key in self._known}
        if returned := [key for key, was in known.items() if self._had_recovered(was)]:
            with contextlib.suppress(Unavailable):
                pipeline.outbox().end_windows(returned)
        outcomes = pipeline.admit(
            [alert for _, alert in keyed], True, lambda _: conditions.OF_CHECK
        )
        self.counts.update([outcome.status for outcome in outcomes])
        # A repeat stops at Redis, so the ledger has to be told of a row that is back.
        conditions.observe([key for key, was in known.items() if not (was.is_open and was.is_mine)])

    def save_streaks(self) -> None:
        """After the last row."""
        save = partial(findings.replace_streaks, kind=self._kind, found=self._streaks)
        with contextlib.suppress(Unavailable):
            if self._failures > 1:
                self._runtime.ledger.write(save)

    def finish(self, resolve: bool) -> None:
        """After a good run. A run that lost an alert fails, and is retaken."""
        if lost := self.counts["failed"]:
            raise Unavailable(f"{lost} alerts could be neither recorded nor delivered")
        gone = {key: was for key, was in self._known.items() if key not in self._found}
        with contextlib.suppress(Unavailable):  # Left to the next run with a ledger.
            if resolve and gone:
                self.counts["resolved"] = conditions.recover(sorted(gone))
            elif not resolve:
                mine = sorted(key for key, was in gone.items() if was.is_open and was.is_mine)
                for keys in batched(mine, pipeline.BATCH):
                    pipeline.outbox().clear(keys)

    def _is_confirmed(self, key: str) -> bool:
        """Whether enough runs in a row have found it."""
        if key in self._known and self._known[key].is_open:
            return True
        window = current_window().end.timestamp()
        runs, counted_window = self._before.get(key, (0, 0))
        # Without Redis every replica may run this window, and it is still one finding.
        runs += self._runtime.redis.up or counted_window < window
        self._streaks[key] = Streak(runs, window)
        return runs >= self._failures

    def _had_recovered(self, was: Known) -> bool:
        after = self._recover_after
        return bool(after and was.cleared_at and self._now - was.cleared_at >= after)
