"""Delivers what is due in the ledger. Workers, the sweep and callers all use this one loop.

One thread does the SQL, in batches; the lanes do the sending. So a channel that hangs holds up
only its own lane, and never a worker's slot.
"""

import contextlib
import logging
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from functools import partial

from alerts import channels, records, repeats
from alerts.delivery import outbox, receipts, wakeup
from alerts.delivery.exit_hold import ExitHold
from alerts.delivery.lanes import START_WITHIN, WIDTH, Lane, Lanes, Send
from alerts.delivery.outbox import Lease, Result
from onebeat.errors import Unavailable
from onebeat.ledger.schema import Row
from onebeat.runtime import Runtime
from onebeat.threads import spawn

log = logging.getLogger(__name__)

_TICK = 0.05  # Results are recorded this often, so that a crash repeats little.
_GATHER = 0.02  # In a stream of alerts, the pause that lets a batch form.
_LARGEST_LEASE = 500
_NEVER = float("inf")


class Courier:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lanes = runtime.part(Lanes)
        self._outlook = outbox.Outlook(self._lanes.values())
        self._bell = threading.Event()
        self._arrived: deque[Result] = deque()
        self._unrecorded: list[Result] = []
        self._under_way: Counter[Lane] = Counter()
        self._woken = False
        self._next_round = _NEVER  # By the monotonic clock.
        self._exit = ExitHold(self._busy)
        self._thread = spawn("courier", self._run)

    def wake(self) -> None:
        """Answer a wake-up message."""
        self._woken = True
        self._bell.set()

    def deliver_before_exit(self) -> None:
        """Deliver what is due because nobody else will."""
        self._bell.set()
        self._exit.hold()

    def take_overdue(self, by: float) -> None:
        """Start delivering if a P0 is due, or anything else has been due for `by` seconds."""
        outlook, now = self._runtime.ledger.read(self._outlook.read), self._runtime.redis.now()
        if any(due_at <= now - (0 if lane.urgent else by) for lane, due_at in outlook.items()):
            self._bell.set()

    def close(self) -> None:
        """Give back what has not started, and record what has."""
        self._lanes.close()
        self._bell.set()
        self._thread.join(channels.TIMEOUT + 1)

    def _busy(self, within: float) -> bool:
        soon = self._bell.is_set() or self._next_round < time.monotonic() + within
        return soon and not self._runtime.closed.is_set()

    def _run(self) -> None:
        while not (self._runtime.closed.is_set() and not self._under_way.total()):
            pause = self._next_round - time.monotonic()
            self._bell.wait(None if pause == _NEVER else pause)
            self._next_round = 0
            self._bell.clear()
            try:
                pause = self._round()
            except Unavailable:
                pause = 2 * _TICK
            except Exception:
                log.exception("Delivery failed")
                pause = 1
            self._next_round = time.monotonic() + pause

    def _round(self) -> float:
        """Record results, lease more, and return how long to wait unless the bell rings."""
        finished = self._record()
        if self._runtime.closed.is_set():
            return _TICK
        outlook, now = self._runtime.ledger.read(self._outlook.read), self._runtime.redis.now()
        rooms = {
            lane: self._room(lane, finished[lane]) for lane, at in outlook.items() if at <= now
        }
        leased = {lane: self._lease(lane, room) for lane, room in rooms.items() if room > 0}
        if any(count > 1 for count in leased.values()) and all(
            leased[x] < rooms[x] for x in leased
        ):
            time.sleep(_GATHER)
            return 0
        if any(leased.values()):
            return _TICK
        if self._woken:  # Look once more: callers sent no message while the flag was up.
            self._woken = False
            wakeup.fall_asleep(self._runtime.redis)
            return 0
        pause = max(min(outlook.values(), default=_NEVER) - now, _TICK)
        return _TICK if self._under_way.total() else pause

    def _room(self, lane: Lane, finished: int) -> int:
        """Lease no more than the lane can start within moments."""
        if time.monotonic() < lane.refuse_until:
            return 0
        if lane.channel.pace and not lane.urgent:
            return 1 - self._under_way[lane]
        return min(max(2 * WIDTH, 2 * finished), _LARGEST_LEASE) - self._under_way[lane]

    def _lease(self, lane: Lane, room: int) -> int:
        ledger, token = self._runtime.ledger, os.urandom(8).hex()
        start_by = time.monotonic() + START_WITHIN
        now = self._runtime.redis.now()
        lease = ledger.write(lambda db: outbox.take(db, lane, room, token, now))
        if not lease:
            return 0
        rows = ledger.read(lambda db: outbox.rows_of(db, lease))
        taken, counts = self._consult_redis(lane, rows, now)
        wanted = [row for row in rows if row.id not in taken]
        for row in rows:
            if row.id in taken:
                self._under_way[lane] += 1
                self._report(lease, [row], Send([], 0, print, tried=True))
        as_one = wanted and lane.channel.pace and not lane.urgent
        for group in [wanted] if as_one else [[row] for row in wanted]:
            messages = [
                records.message_of(row, (row.repeats or 0) + counts.get(row.previous_id, 0))
                for row in group
            ]
            self._under_way[lane] += 1
            lane.put(Send(messages, start_by, partial(self._report, lease, group)))
        return len(rows)

    def _consult_redis(
        self, lane: Lane, rows: Sequence[Row], now: float
    ) -> tuple[set[str], dict[str, int]]:
        """Which rows went out while the ledger was down, and the latest counts of repeats."""
        redis = self._runtime.redis
        with contextlib.suppress(Unavailable):
            old = [row.id for row in rows if now - row.accepted_at > 1]
            previous = [row.previous_id for row in rows if row.previous_id]
            return receipts.found(redis, old, lane.name), repeats.unmoved(redis, previous)
        return set(), {}

    def _report(self, lease: Lease, rows: Sequence[Row], send: Send) -> None:
        self._arrived.append(Result(lease, rows, send))
        if len(self._arrived) >= self._under_way[lease.lane]:
            self._bell.set()

    def _record(self) -> Counter[Lane]:
        """Write down the results that have arrived. Returns how many each lane had."""
        fresh = [self._arrived.popleft() for _ in range(len(self._arrived))]
        finished = Counter(result.lease.lane for result in fresh)
        self._under_way -= finished
        self._unrecorded += fresh
        if not self._unrecorded:
            return finished
        runtime, results = self._runtime, self._unrecorded
        try:
            now = runtime.redis.now()
            final = runtime.ledger.write(
                lambda db: outbox.record(db, results, now, runtime.replica)
            )
        except Unavailable:
            sent = [result for result in fresh if result.send.tried and not result.send.error]
            receipts.leave(
                runtime.redis, ((row.id, r.lease.lane.name) for r in sent for row in r.rows)
            )
            raise
        self._unrecorded = []
        _log_failures(results)
        if final:
            from alerts import failures

            spawn("failures", failures.follow_up, runtime)
        return finished


def _log_failures(results: Sequence[Result]) -> None:
    errors = Counter((r.lease.lane.name, str(r.send.error)) for r in results if r.send.error)
    for (channel, error), count in errors.items():
        log.warning("Channel %s did not take %d message(s): %s", channel, count, error)
