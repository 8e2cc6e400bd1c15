"""The thread in every beat that removes what is older than `retention` from the ledger."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from onebeat.jobs import control, stored_edits
from onebeat.parts import parts
from onebeat.runtime import Runtime
from onebeat.threads import repeat

_BATCH = 500


class Retention:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._pruners = [control.prune, *(part.prune for part in parts())]
        repeat("retention", self._prune, 60, until=runtime.closed)

    def _prune(self) -> None:
        now = self._runtime.redis.now()
        drain(self._runtime, partial(self._batch, stored_edits.prune, now))
        before = now - self._runtime.settings.retention
        for prune in self._pruners:
            drain(self._runtime, partial(self._batch, prune, before))

    def _batch(self, prune: Callable[[Any, float, int], int], before: float) -> bool:
        return self._runtime.ledger.write(lambda db: prune(db, before, _BATCH)) >= _BATCH


def drain(runtime: Runtime, batch: Callable[[], bool]) -> None:
    """Call `batch` for as long as it says that there may be more."""
    while batch() and not runtime.closed.is_set():
        time.sleep(0.01)  # Lets other writers at the ledger.
