"""Delivers what is due in the ledger. Workers, the sweep and callers all use this one loop.

One thread does the SQL, in batches; the lanes do the sending. So a channel that hangs holds up
only its own lane, and never a worker's slot.
"""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable, Sequence

from alerts import channels, records, repeats
from alerts.channels import ChannelError
from alerts.delivery import outbox, receipts, wakeup
from alerts.delivery.exit_hold import ExitHold
from alerts.delivery.lanes import START_WITHIN, WIDTH, Lane, Lanes, Send
from alerts.delivery.outbox import Lease, Result
from alerts.delivery.recorder import Recorder
from onebeat.errors import Unavailable
from onebeat.ledger.schema import Row
from onebeat.runtime import Runtime
from onebeat.threads import spawn

log = logging.getLogger(__name__)

_TICK = 0.05  # Results are recorded this often, so that a crash repeats little.
_GATHER = 0.02  # In a stream of alerts, the pause that lets a batch form.
_ASK_EVERY = 0.25
_LARGEST_LEASE = 500
_NEVER = float("inf")


class Courier:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lanes = runtime.part(Lanes)
        self._outlook = runtime.part(outbox.Outlook)
        self._bell = threading.Event()
        self._recorder = Recorder(runtime)
        self._woken = False
        self._asked_at = self._watch_until = 0.0
        self._next_round = _NEVER  # By the monotonic clock.
        self._exit = ExitHold(self._busy)
        self._thread = spawn("courier", self._run)

    def ring(self) -> None:
        """Deliver what is due."""
        self._bell.set()

    def wake(self) -> None:
        """The same, in answer to a wake-up message."""
        self._woken = True
        self.ring()

    def deliver_before_exit(self) -> None:
        """The same, because nobody else will."""
        self.ring()
        self._exit.hold()

    def close(self) -> None:
        """Give back what has not started, and record what has."""
        self._lanes.close()
        self._bell.set()
        self._thread.join(channels.TIMEOUT + 1)

    def _busy(self, within: float) -> bool:
        soon = self._bell.is_set() or self._next_round < time.monotonic() + within
        return soon and not self._runtime.closed.is_set()

    def _run(self) -> None:
        while not (self._runtime.closed.is_set() and not self._recorder.under_way):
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
        finished = self._recorder.flush()
        if self._runtime.closed.is_set():
            return _TICK
        looked_at = time.monotonic()
        outlook, now = self._runtime.ledger.read(self._outlook.read), self._runtime.redis.now()
        rooms = {lane: self._room(lane, finished[lane]) for lane in outlook if outlook[lane] <= now}
        leased = {lane: self._lease(lane, room) for lane, room in rooms.items() if room > 0}
        if any(finished[x] and not x.paced and leased.get(x, 0) >= rooms[x] for x in rooms):
            self._ask_for_help()
        caught_up = all(count < rooms[lane] for lane, count in leased.items())
        if caught_up and any(count > 1 for count in leased.values()):
            time.sleep(_GATHER)
            return 0
        if any(leased.values()):
            return _TICK
        if self._woken:  # Look once more: callers sent no message while the flag was up.
            self._woken = False
            self._meanwhile(lambda: wakeup.fall_asleep(self._runtime))
            self._watch_until = time.monotonic() + wakeup.STILL_AWAKE
            return 0
        if looked_at < self._watch_until:  # Or while they still believed that it was.
            return wakeup.STILL_AWAKE
        if self._recorder.under_way:
            return _TICK
        return max(min(outlook.values(), default=_NEVER) - now, _TICK)

    def _ask_for_help(self) -> None:
        """A lane is moving and still full, so another worker would deliver more."""
        if time.monotonic() - self._asked_at > _ASK_EVERY:
            self._asked_at = time.monotonic()
            self._meanwhile(self._runtime.part(wakeup.Dispatcher).enlist)

    def _room(self, lane: Lane, finished: int) -> int:
        """Lease no more than the lane can start within moments."""
        if time.monotonic() < lane.refuse_until:
            return 0
        most = 1 if lane.paced else min(max(2 * WIDTH, 2 * finished), _LARGEST_LEASE)
        return most - self._recorder.under_way[lane]

    def _lease(self, lane: Lane, room: int) -> int:
        """Lease due rows and hand them to the lane. Returns how many."""
        ledger, token = self._runtime.ledger, os.urandom(8).hex()
        start_by, now = time.monotonic() + START_WITHIN, self._runtime.redis.now()
        lease = ledger.write(lambda db: outbox.take(db, lane, room, token, now))
        if not lease:
            return 0
        rows = ledger.read(lambda db: outbox.rows_of(db, lease))
        taken, counts = self._consult_redis(lane, rows, now)
        for row in rows:
            if row.id in taken:
                self._expect(lease, [row])(True, None)
        wanted = [row for row in rows if row.id not in taken]
        for group in [wanted] if wanted and lane.paced else [[row] for row in wanted]:
            messages = [
                records.message_of(row, (row.repeats or 0) + counts.get(row.previous_id, 0))
                for row in group
            ]
            lane.put(Send(messages, start_by, self._expect(lease, group)))
        return len(rows)

    def _expect(
        self, lease: Lease, rows: Sequence[Row]
    ) -> Callable[[bool, ChannelError | None], None]:
        """The function that takes the result for `rows`. The last of a lane's rings the bell."""
        recorder = self._recorder
        recorder.under_way[lease.lane] += 1

        def report(tried: bool, error: ChannelError | None) -> None:
            recorder.arrived.append(Result(lease, rows, tried, error))
            if len(recorder.arrived) >= recorder.under_way[lease.lane]:
                self._bell.set()

        return report

    def _consult_redis(
        self, lane: Lane, rows: Sequence[Row], now: float
    ) -> tuple[set[str], dict[str, int]]:
        """Which rows went out while the ledger was down, and the latest counts of repeats."""
        redis, taken, counts = self._runtime.redis, set[str](), dict[str, int]()
        if old := [row.id for row in rows if now - row.accepted_at > 1]:
            self._meanwhile(lambda: taken.update(receipts.found(redis, old, lane.name)))
        if previous := [row.previous_id for row in rows if row.previous_id]:
            self._meanwhile(lambda: counts.update(repeats.unmoved(redis, previous)))
        return taken, counts

    def _meanwhile(self, call: Callable[[], None]) -> None:
        """Make a call to Redis, if it is there, and go on recording results should it hang."""

        def make() -> None:
            with contextlib.suppress(Unavailable):
                call()

        if self._recorder.under_way:
            thread = spawn("ask", make)
            thread.join(_TICK)
            while thread.is_alive():
                with contextlib.suppress(Unavailable):
                    self._recorder.flush()
                thread.join(_TICK)
        else:
            make()
