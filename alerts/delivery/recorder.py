"""Collects how sends went, from the lanes' threads, and writes that to the ledger in batches."""

import logging
from collections import Counter, deque
from collections.abc import Sequence

from alerts.delivery import outbox, receipts
from alerts.delivery.lanes import Lane
from alerts.delivery.outbox import Result
from onebeat.errors import Unavailable
from onebeat.runtime import Runtime
from onebeat.threads import spawn

log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, runtime: Runtime) -> None:
        self.under_way: Counter[Lane] = Counter()
        self.arrived: deque[Result] = deque()
        self._runtime = runtime
        self._unrecorded: list[Result] = []

    def flush(self) -> Counter[Lane]:
        """Record what has arrived, and return how much each lane had. May raise `Unavailable`."""
        fresh = [self.arrived.popleft() for _ in range(len(self.arrived))]
        finished = Counter(result.lease.lane for result in fresh)
        self.under_way -= finished
        self._unrecorded += fresh
        try:
            if self._unrecorded:
                self._write(self._unrecorded)
        except Unavailable:
            sent = [result for result in fresh if result.tried and not result.error]
            proofs = [(row.id, result.lease.lane.name) for result in sent for row in result.rows]
            receipts.leave(self._runtime.redis, proofs)
            raise
        self._unrecorded = []
        return finished

    def _write(self, results: Sequence[Result]) -> None:
        runtime, now = self._runtime, self._runtime.redis.now()
        final = runtime.ledger.write(lambda db: outbox.record(db, results, now, runtime.replica))
        errors = Counter((each.lease.lane.name, str(each.error)) for each in results if each.error)
        for (channel, error), count in errors.items():
            log.warning("Channel %s did not take %d message(s): %s", channel, count, error)
        if final:
            from alerts import failures

            spawn("failures", failures.follow_up, runtime)
