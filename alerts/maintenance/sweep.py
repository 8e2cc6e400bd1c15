"""One ordered pass over the steps, which returns how much each did."""

import contextlib
import time
from collections.abc import Callable
from functools import partial

from alerts import claims
from alerts.delivery import mirror, signs
from alerts.delivery.failures import report_failures
from alerts.maintenance import channels
from alerts.maintenance.incidents import Incidents
from onebeat.errors import Unavailable
from onebeat.runtime import Runtime

EVERY = 0.5
_COUNTING_SHARE, _LONGEST_REST = 0.02, 5.0


class Sweep:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._restarts = runtime, claims.Restarts(runtime)
        self._count_at = 0.0
        each_channel, incidents = channels.Channels(runtime), Incidents(runtime)
        self._steps: dict[str, Callable[[], int]] = {
            "forwarded": partial(mirror.forward, runtime),
            "reopened": self._free_claims,
            "counted": self._count_repeats,
            "scheduled": incidents.start_maintenance,
            "ended": incidents.end_overdue,
            "released": incidents.release_held,
            "summarised": incidents.summarise_silences,
            "reported": partial(report_failures, runtime, runtime.ledger),
            "watched": each_channel.watch,
            "rerouted": each_channel.reroute,
            "skipped": each_channel.skip_resolved_backlogs,
        }

    def run(self) -> dict[str, int]:
        """Replicas take turns, unless Redis is down."""
        steps: dict[str, Callable[[], int]] = {"suspected": self._restarts.suspect_claims}
        counts = {}
        for name, step in (steps | self._steps if self._is_my_turn() else steps).items():
            with contextlib.suppress(Unavailable):  # One store's outage must not stop the rest.
                counts[name] = step()
        return counts

    def _free_claims(self) -> int:
        """A claim that looks stale may be that of an alert which is still to be forwarded."""
        runtime = self._runtime
        return claims.free(runtime, runtime.ledger) if mirror.is_empty(runtime.redis) else 0

    def _count_repeats(self) -> int:
        """In a storm, larger counts are moved less often. Until then, readers add Redis's own."""
        if (began := time.monotonic()) < self._count_at:
            return 0
        moved = claims.count_repeats(self._runtime)
        self._count_at = began + min((time.monotonic() - began) / _COUNTING_SHARE, _LONGEST_REST)
        return moved

    def _is_my_turn(self) -> bool:
        turn = (
            "SET",
            f"{signs.dispatchers(self._runtime)}:maintenance",
            1,
            "NX",
            "PX",
            int(EVERY * 900),
        )
        try:
            return self._runtime.ledger.up and bool(self._runtime.redis.call(*turn))
        except Unavailable:
            return True
