"""The threads inside every beat that finish what others left. They need no broker or worker."""

import time
from collections.abc import Callable
from functools import partial

from alerts import failures, repeats, resolution, stale_claims, watchdog
from alerts.acceptance import Acceptance
from alerts.delivery import spool
from alerts.delivery.courier import Courier
from alerts.records import Entry
from onebeat import hosting, jobs
from onebeat.presence import Presence
from onebeat.runtime import Runtime
from onebeat.threads import repeat

OVERDUE = 2.0
_PRUNE_BATCH = 500


class Sweep:
    """Each step has a thread of its own, so that one store's outage holds up no other step."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._connections_seen = 0
        steps: list[tuple[Callable[[], object], float]] = [(watchdog.watch, 2), (self._prune, 60)]
        if runtime.settings.channels:
            runtime.part(Presence).announce("sweep", address="")
            steps += [
                (partial(runtime.part(Courier).take_overdue, OVERDUE), 0.25),
                (self._catch_up, 0.5),
            ]
        for step, pause in steps:
            repeat("sweep", step, pause, until=runtime.closed)

    def _catch_up(self) -> None:
        """Bring Redis and the ledger back in step."""
        runtime = self._runtime
        failures.report(runtime)
        for missed in spool.kept(runtime):  # Each can be replayed twice without harm.
            if isinstance(missed, Entry):
                runtime.part(Acceptance).commit([missed], "spool")
            else:
                resolution.close(runtime, *missed, late=True)
        if (connections := runtime.redis.connections_made) != self._connections_seen:
            stale_claims.suspect_all(runtime)
            self._connections_seen = connections
        self._drain(partial(stale_claims.free, runtime))
        self._drain(partial(repeats.move, runtime))

    def _prune(self) -> None:
        runtime = self._runtime
        failures.expire_unknown(runtime)
        before = runtime.redis.now() - runtime.settings.retention
        for prune in (jobs.prune, *(part.prune for part in hosting.parts())):
            work = partial(prune, before=before, limit=_PRUNE_BATCH)
            self._drain(lambda work=work: runtime.ledger.write(work) >= _PRUNE_BATCH)  # type: ignore[misc]

    def _drain(self, batch: Callable[[], bool]) -> None:
        while batch() and not self._runtime.closed.is_set():
            time.sleep(0.01)  # Lets other writers at the ledger.
