"""The threads inside every beat that finish what others left. They need no broker or worker."""

from collections.abc import Callable
from functools import partial

from alerts import failures, repeats, resolution, stale_claims, watchdog
from alerts.acceptance import Acceptance
from alerts.delivery import spool
from alerts.delivery.courier import Courier
from alerts.delivery.standby import Standby
from onebeat.presence import Presence
from onebeat.retention import Retention, drain
from onebeat.runtime import Runtime
from onebeat.threads import repeat

OVERDUE = 2.0


class Sweep:
    """Each step has a thread of its own, so that one store's outage holds up no other step."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._connections_seen = 0
        steps: list[tuple[Callable[[], object], float]] = [
            (watchdog.watch, 2),
            (partial(failures.expire_unknown, runtime), 60),
        ]
        runtime.part(Presence).announce("sweep")
        if runtime.settings.channels:
            runtime.part(Standby).offer("sweep")
            steps += [
                (partial(runtime.part(Courier).take_overdue, OVERDUE), 0.25),
                (self._catch_up, 0.5),
            ]
        runtime.part(Retention)
        for step, pause in steps:
            repeat("sweep", step, pause, until=runtime.closed)

    def _catch_up(self) -> None:
        """Bring Redis and the ledger back in step."""
        runtime = self._runtime
        failures.report(runtime)
        for draft in spool.kept_alerts(runtime):
            runtime.part(Acceptance).commit([draft], "spool")
        resolution.send_postponed(runtime)
        if (connections := runtime.redis.connections_made) != self._connections_seen:
            stale_claims.suspect_all(runtime)
            self._connections_seen = connections
        drain(runtime, partial(stale_claims.free, runtime))
        drain(runtime, partial(repeats.move, runtime))
