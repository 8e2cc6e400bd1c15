"""An app that edits its stored entries all through the faults, and what it may expect of them."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

import onebeat
from onebeat.errors import Unavailable
from tests.faults import job_checker
from tests.faults.history import FaultLog, Run
from tests.faults.schedulers import checker

RECURRING = "stored-5"
"""Replaced again and again, and judged as any plain task is."""


class Editor:
    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        self._removed_at: dict[str, float] = {}
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._edit, daemon=True)

    def __enter__(self):
        self._replace(0)
        self._thread.start()
        return self

    def __exit__(self, *_) -> None:
        self._stopped.set()
        self._thread.join()

    def check(self, runs: Sequence[Run], log: FaultLog) -> checker.Verdict:
        """Each one-off starts once, at the time that it was moved to, unless it was removed."""
        verdict = checker.Verdict()
        for name, due in self._due.items():
            its = [run for run in runs if run.job == name]
            removed_at = self._removed_at.get(name, math.inf)
            verdict.due += removed_at > due
            verdict.started += bool(its)
            verdict.succeeded += any(run.ended for run in its)
            if len(its) > (removed_at > due) or any(run.began < due - 0.01 for run in its):
                verdict.twice.append(its)
            # A kill between the claim and the task's first line is a crash.
            killed = job_checker.any_worker_killed(due, due + checker.REPORTED_WITHIN, log)
            if not its and removed_at == math.inf and not killed:
                verdict.lost.append((name, due))
        return verdict

    def _edit(self) -> None:
        for n in itertools.count():
            if self._stopped.wait(0.2):
                return
            self._replace(n)
            if n % 5 == 0:
                self._one_off(f"once-{n}", is_removed=n % 15 == 0)

    def _replace(self, n: int) -> None:
        """`ends` differs each time, so that the next due time is worked out again."""
        given = {"every": 5, "args": [RECURRING, n], "ends": _at(time.time() + 86400)}
        _until_stored(lambda: onebeat.schedule(RECURRING, "stored.recurring", **given))

    def _one_off(self, name: str, is_removed: bool) -> None:
        def move(due: float) -> None:
            _until_stored(
                lambda: onebeat.schedule(name, "stored.once", at=_at(due), args=[name, 0])
            )

        move(time.time() + 600)
        move(due := time.time() + 1)
        self._due[name] = due
        if is_removed:
            _until_stored(lambda: onebeat.unschedule(name))
            self._removed_at[name] = time.time()


def _at(moment: float) -> datetime:
    return datetime.fromtimestamp(moment, UTC)


def _until_stored(edit: Callable[[], object]) -> None:
    while True:
        try:
            edit()
            return
        except Unavailable:
            time.sleep(0.1)
