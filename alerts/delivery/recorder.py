"""The thread that keeps a dispatcher's leases alive, and records its results in batches."""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence

import sqlalchemy as sa

from alerts import reentry
from alerts.delivery.guard import Guard
from alerts.policy import PendingDelivery
from alerts.store import admission, deliveries, last_word
from alerts.store.deliveries import Lease, Result
from onebeat.errors import Unavailable
from onebeat.ledger import SHORT_DEADLINE, Ledger
from onebeat.runtime import Runtime
from onebeat.threads import spawn

log = logging.getLogger(__name__)

_TICK = 0.05  # Results are recorded this often, so that a crash repeats little.
_RENEW_EVERY = 2.0


class Recorder:
    def __init__(
        self,
        runtime: Runtime,
        store: Ledger,
        guard: Guard,
        on_recorded: Callable[[Sequence[Result]], None],
    ) -> None:
        self._runtime, self._store, self._guard = runtime, store, guard
        self._on_recorded = on_recorded
        self._leased: dict[tuple[str, int], Result] = {}
        self._arrived: deque[Result] = deque()
        self._unrecorded: list[Result] = []
        self._renewed_at = 0.0
        self._wakeup = threading.Event()
        self._has_leases = threading.Event()
        spawn("recorder", self._run)

    @property
    def is_sending(self) -> bool:
        return len(self._leased) > len(self._unrecorded)

    @property
    def is_idle(self) -> bool:
        return not self._leased

    def expect(self, channel: str, lease: Lease, batch: Sequence[PendingDelivery]) -> None:
        """Keep `batch` leased until its result has been recorded."""
        if not self._leased:
            self._renewed_at = time.monotonic()
        self._leased[lease.token, batch[0].id] = Result(channel, lease, batch)
        self._has_leases.set()

    def report(self, result: Result) -> None:
        self._arrived.append(result)
        if len(self._arrived) >= len(self._leased):
            self._wakeup.set()

    def close(self) -> None:
        self._has_leases.set()

    def _run(self) -> None:
        reentry.inside.set(True)
        while self._leased or not self._runtime.closed.is_set():
            self._has_leases.clear()
            if not (self._leased or self._runtime.closed.is_set()):
                self._has_leases.wait()
            self._wakeup.wait(_TICK)
            self._wakeup.clear()
            try:
                self._record()
                self._renew()
            except Exception:
                log.exception("Recording deliveries failed")
                time.sleep(1)

    def _record(self) -> None:
        fresh = [self._arrived.popleft() for _ in range(len(self._arrived))]
        self._guard.settle(fresh, wait=False)  # First, in case the store hangs and we are killed.
        results, runtime = self._unrecorded + fresh, self._runtime
        if not results:
            return
        now = runtime.redis.now()

        def record(db: sa.Connection) -> None:
            elsewhere = {r.batch[0].message.key for r in results if r.was_sent_elsewhere}
            # Windows are locked before deliveries, as in a merge, so that the two cannot deadlock.
            admission.lock_windows(db, keys := last_word.at_stake(db, elsewhere))
            deliveries.record(db, results, now, runtime.replica)
            last_word.keep_true(db, keys, now, runtime.replica)

        try:
            self._store.write(record, SHORT_DEADLINE)
        except Unavailable:
            self._guard.settle((each for each in fresh if each.receipt), wait=True)
            self._unrecorded = results
            return
        self._unrecorded = []
        if self._store is runtime.ledger:
            self._guard.expire(results)
        try:
            self._on_recorded(results)
        finally:
            for result in results:
                del self._leased[result.lease.token, result.batch[0].id]
        errors = Counter((each.channel, each.failure.error) for each in results if each.failure)
        for (channel, error), count in errors.items():
            log.warning("Channel %s did not take %d message(s): %s", channel, count, error)

    def _renew(self) -> None:
        if not self.is_sending or time.monotonic() - self._renewed_at < _RENEW_EVERY:
            return
        self._renewed_at, now = time.monotonic(), self._runtime.redis.now()
        leased = list(self._leased.values())
        self._guard.renew([(sent.channel, each) for sent in leased for each in sent.batch])

        def renew(db: sa.Connection) -> None:
            for _, lease, batch, *_ in leased:
                deliveries.renew(db, lease.token, [each.id for each in batch], now)

        try:
            self._store.write(renew, SHORT_DEADLINE, durable=False)
        except Unavailable:  # Try again as soon as it is back, before another dispatcher looks.
            self._renewed_at -= _RENEW_EVERY - 4 * _TICK
