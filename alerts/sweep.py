"""The threads inside every beat that finish what others left. They need no broker or worker."""

from collections.abc import Callable
from functools import partial

from alerts import failures, repeats, resolution, stale_claims, watchdog
from alerts.acceptance import Acceptance
from alerts.delivery import spool
from alerts.delivery.courier import Courier
from alerts.delivery.outbox import Outlook
from alerts.delivery.standby import Standby, signs
from alerts.delivery.wakeup import Dispatcher
from onebeat.presence import Presence
from onebeat.retention import Retention, drain
from onebeat.runtime import Runtime
from onebeat.threads import repeat

OVERDUE = 2.0


class Sweep:
    """Each step has a thread of its own, so that one store's outage holds up no other step."""

    def __init__(self, runtime: Runtime) -> None:
        steps: list[tuple[Callable[[], object], float]] = [
            (watchdog.watch, 2),
            (partial(failures.expire_unknown, runtime), 60),
        ]
        runtime.part(Presence).announce("sweep")
        if runtime.settings.channels:
            runtime.part(Standby).offer("sweep")
            deliver = partial(_if_overdue, runtime, runtime.part(Courier).ring)
            steps += [(deliver, 0.25), (_CatchUp(runtime).step, 0.5)]
        runtime.part(Retention)
        for step, pause in steps:
            repeat("sweep", step, pause, until=runtime.closed)


def stand_in(runtime: Runtime) -> None:
    """In a worker: while no beat sweeps, what others left must not wait for the next alert."""
    catch_up = _CatchUp(runtime)

    def step() -> None:
        if not runtime.redis.call("EXISTS", signs(runtime).sweep):
            _if_overdue(runtime, runtime.part(Dispatcher).enlist)
            catch_up.step()

    repeat("stand-in", step, 1, until=runtime.closed)


def _if_overdue(runtime: Runtime, deliver: Callable[[], None]) -> None:
    outlook, now = runtime.ledger.read(runtime.part(Outlook).read), runtime.redis.now()
    if any(due_at <= now - (0 if lane.urgent else OVERDUE) for lane, due_at in outlook.items()):
        deliver()


class _CatchUp:
    """Brings Redis and the ledger back in step."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._connections_seen = 0

    def step(self) -> None:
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
