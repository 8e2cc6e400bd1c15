"""The threads for alerts in every worker's main process and every beat. They need no broker."""

from alerts import outbox, reentry, watchdog
from alerts.delivery.dispatcher import Dispatcher
from alerts.delivery.fallback import Fallback
from alerts.delivery.notifier import Notifier
from alerts.maintenance import sweep
from onebeat.jobs.retention import Retention
from onebeat.presence import Presence
from onebeat.runtime import Runtime
from onebeat.threads import repeat


def start_in_worker(runtime: Runtime) -> None:
    runtime.part(Presence).announce("worker")
    _stand_by(runtime)


def start_in_beat(runtime: Runtime) -> None:
    runtime.part(Presence).announce("sweep")
    runtime.part(Retention)
    repeat("watchdog", watchdog.watch, 2, until=runtime.closed)
    _stand_by(runtime)


def _stand_by(runtime: Runtime) -> None:
    def maintain() -> None:
        reentry.inside.set(True)
        if any(runtime.part(sweep.Sweep).run().values()):
            runtime.part(Dispatcher).wake()

    if runtime.settings.channels:
        runtime.part(outbox.Outbox)
        runtime.part(Notifier).stand_by()
        repeat("maintenance", maintain, sweep.EVERY, until=runtime.closed)
        runtime.part(Fallback).keep_tending()
