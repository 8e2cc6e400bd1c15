"""The one loop that delivers: find what is due, mute, lease, send, record.

It runs on threads, in a worker's main process, in a beat, or in a caller that has nobody else.
So no delivery waits for a pool slot, and a channel that hangs holds up only its own queue.
"""

import contextlib
import logging
import math
import os
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import quote

import sqlalchemy as sa

from alerts import channels, claims, policy, reentry, repeats
from alerts.delivery import mirror, mutes
from alerts.delivery.exit_hold import ExitHold
from alerts.delivery.failures import report_failures
from alerts.delivery.guard import Guard
from alerts.delivery.pool import LARGEST_DIGEST, ChannelPool, Request
from alerts.delivery.recorder import Recorder
from alerts.policy import PendingDelivery
from alerts.store import deliveries, queues
from alerts.store.deliveries import Lease, Result
from alerts.store.queues import Queue
from onebeat.errors import Unavailable
from onebeat.ledger import SHORT_DEADLINE, Ledger
from onebeat.runtime import Runtime
from onebeat.threads import spawn

log = logging.getLogger(__name__)

_POLL, _SOON = 0.5, 0.05
_HEAD_START = 0.25
_LONGEST_SLEEP = 24 * 3600
_GATHER = 0.025  # In a stream of alerts, the pause that lets a batch form.
_LOOK_AHEAD = 100  # For a channel that takes one message a turn, so that muting is done in bulk.
_LAST_REQUESTS = 10.0


class Dispatcher:
    def __init__(self, runtime: Runtime, store: Ledger | None = None) -> None:
        self._runtime, self._redis, self._store = runtime, runtime.redis, store or runtime.ledger
        self._guard = Guard(runtime.redis)
        self._recorder = Recorder(runtime, self._store, self._guard, self._on_recorded)
        loaded = channels.load(runtime.settings.channels)
        self._pools = {
            queue: ChannelPool(
                queue,
                loaded[queue.channel],
                self._redis.now,
                self._is_wanted,
                self._recorder.report,
            )
            for queue in (Queue(name, urgent) for urgent in (True, False) for name in loaded)
        }
        self._wakeup = threading.Event()
        self._due_at = math.inf  # By the monotonic clock.
        self._woken_at = -math.inf
        self._polls = self._has_caught_up = False
        self._exit = ExitHold(self.is_busy)
        spawn("dispatcher", self._run)

    def wake(self) -> None:
        self._woken_at = time.monotonic()
        self._wakeup.set()

    def deliver_before_exit(self) -> None:
        """Wake, because nobody else will deliver."""
        self.wake()
        self._exit.hold()

    def keep_polling(self) -> None:
        """Also find what others have left: a wake-up may be lost, and a dispatcher may die."""
        self._polls = True
        self.wake()

    def is_busy(self, within: float = 0) -> bool:
        """Whether there is work now, or within that many seconds."""
        has_work = self._recorder.is_sending or (self._store.up and not self._recorder.is_idle)
        has_work = has_work or self._wakeup.is_set() or self._due_at < time.monotonic() + within
        return has_work and not self._runtime.closed.is_set()

    def close(self) -> None:
        """Give back what has not started, and wait a while to record what has."""
        for pool in self._pools.values():
            pool.close()
        self._recorder.close()
        self.wake()
        deadline = time.monotonic() + _LAST_REQUESTS
        while not self._recorder.is_idle and time.monotonic() < deadline:
            if not (self._store.up or self._recorder.is_sending):
                break
            time.sleep(0.01)

    def _run(self) -> None:
        reentry.inside.set(True)
        while True:
            delay = self._due_at - time.monotonic()
            if self._polls or delay < 2 * deliveries.LEASE:  # Another may finish it sooner.
                delay = min(delay, _POLL)
            self._wakeup.wait(min(max(delay, 0), _LONGEST_SLEEP))
            self._due_at = 0
            self._wakeup.clear()
            if self._runtime.closed.is_set():
                return
            try:
                delay = self._dispatch()
            except Unavailable:
                delay = 2 * _SOON
            except Exception:
                log.exception("Dispatching failed")
                delay = 1
            self._due_at = time.monotonic() + delay
            if self._has_caught_up:
                self._has_caught_up = False
                time.sleep(_GATHER)

    def _dispatch(self) -> float:
        """Serve each queue that is due. Returns how long it is until one is due again."""
        all_queues = tuple(self._pools)
        next_due = self._store.read(lambda db: queues.next_due(db, all_queues), SHORT_DEADLINE)
        now, has_more = self._redis.now(), False
        may_mute = next_due.silenced_until > now or bool(self._runtime.settings.inhibits)
        for queue, due_at in next_due.queues.items():
            if due_at <= now and (room := (pool := self._pools[queue]).room) > 0:
                if self._is_anothers(due := self._find(pool, room)):
                    next_due.queues[queue] = now + _POLL
                else:
                    has_more |= self._serve(pool, due, room, may_mute)
        if next_due.groups_due_at <= now and mutes.advance_groups(self._runtime, may_mute):
            self.wake()
        soonest = min([next_due.groups_due_at, *next_due.queues.values()]) - self._redis.now()
        return 0 if has_more else soonest if soonest > 0 else _SOON

    def _is_anothers(self, due: Sequence[PendingDelivery]) -> bool:
        """Whether these were found by polling, and whoever was woken for them is keeping up.

        If every replica joined in, each would lease a few at a time and flood the ledger.
        """
        if time.monotonic() < self._woken_at + _POLL:
            return False
        oldest = min((each.message.accepted_at for each in due), default=0)
        return abs(self._redis.now() - oldest) < _HEAD_START

    def _serve(
        self, pool: ChannelPool, due: list[PendingDelivery], room: int, may_mute: bool
    ) -> bool:
        """Send what is next in one queue. Returns whether to look again at once."""
        if may_mute and mutes.mute(self._runtime, self._store, due):
            self._follow_up()
            return True
        # A resolve must not follow a later alert of its key, which a fallback store has sent.
        if self._is_on_ledger and any(each.message.resolved for each in due):
            with contextlib.suppress(Unavailable):
                if not mirror.is_empty(self._redis):
                    spawn("forward", self._forward)
                    due = [each for each in due if not each.message.resolved]
        lease = Lease(os.urandom(8).hex(), self._redis.now())
        wanted = self._batches(pool, due)[:room]
        leased = self._lease(pool, wanted, lease) if wanted else []
        for batch in self._cleared(pool, leased, lease):
            pool.put(Request(lease, batch))
        self._has_caught_up |= 0 < len(leased) == len(due) < room
        return len(leased) < len(wanted) and not pool.interval

    def _find(self, pool: ChannelPool, room: int) -> list[PendingDelivery]:
        queue, now, limit = pool.queue, self._redis.now(), room
        if pool.interval:
            limit = LARGEST_DIGEST if queue.urgent or pool.channel.digests else _LOOK_AHEAD

        def find(db: sa.Connection) -> list[PendingDelivery]:
            if pool.interval:  # Dispatchers take a paced channel's turns together.
                pool.last_kinds = queues.last_kinds(db, queue.channel)
            return queues.due(db, queue, limit, pool.last_kinds, now)

        return self._store.read(find)

    @staticmethod
    def _batches(pool: ChannelPool, due: list[PendingDelivery]) -> list[list[PendingDelivery]]:
        """The deliveries of each request."""
        if pool.interval and pool.queue.urgent:
            return policy.merge_p0s(due)
        if pool.channel.digests and policy.is_backlog(len(due), pool.interval):
            return [due]
        return [[each] for each in due]

    def _lease(
        self, pool: ChannelPool, batches: list[list[PendingDelivery]], lease: Lease
    ) -> list[list[PendingDelivery]]:
        wanted = [each for batch in batches for each in batch]
        pool.last_kinds |= {each.level: each.kind for each in wanted}

        def take(db: sa.Connection) -> set[int]:
            turn = pool.queue, pool.interval, pool.last_kinds, lease.taken_at
            if pool.interval and not queues.take_turn(db, *turn):
                return set()
            return deliveries.lease(db, [each.id for each in wanted], lease)

        won = self._store.write(take, SHORT_DEADLINE, durable=False)
        return [mine for batch in batches if (mine := [each for each in batch if each.id in won])]

    def _cleared(
        self, pool: ChannelPool, batches: list[list[PendingDelivery]], lease: Lease
    ) -> list[list[PendingDelivery]]:
        """What Redis has no objection to, with the latest counts of repeats."""
        channel, leased = pool.queue.channel, [each for batch in batches for each in batch]
        refused = self._guard.take([(channel, each) for each in leased]) if leased else {}
        for each in leased:
            if each.id in refused:
                result = Result(channel, lease, [each], retry_in=1, receipt=refused[each.id])
                self._recorder.expect(channel, lease, [each])
                self._recorder.report(result._replace(was_sent_elsewhere=bool(result.receipt)))
        counts: dict[str, int] = {}
        with contextlib.suppress(Unavailable):
            counts = repeats.unmoved(self._redis, [e.previous_id for e in leased if e.previous_id])
        cleared = []
        for batch in batches:
            if batch := [self._completed(each, counts) for each in batch if each.id not in refused]:
                self._recorder.expect(channel, lease, batch)
                cleared.append(batch)
        return cleared

    def _completed(self, delivery: PendingDelivery, counts: dict[str, int]) -> PendingDelivery:
        message, site = delivery.message, self._runtime.settings.public_url
        if more := counts.get(delivery.previous_id or ""):
            message = replace(message, repeats=message.repeats + more)
        if site and delivery.incident_id:
            message = replace(message, url=f"{site}/incidents/{quote(delivery.incident_id, '')}")
        return delivery if message is delivery.message else replace(delivery, message=message)

    def _is_wanted(self, delivery: PendingDelivery) -> bool:
        """A reminder or a step must not start once its acknowledgement has been committed."""
        with contextlib.suppress(Unavailable):
            if delivery.message.event in ("reminder", "escalation"):
                return self._store.read(
                    lambda db: deliveries.is_wanted(db, delivery.id), SHORT_DEADLINE
                )
        return True

    @property
    def _is_on_ledger(self) -> bool:
        return self._store is self._runtime.ledger

    def _on_recorded(self, results: Sequence[Result]) -> None:
        if any(result.is_final_failure for result in results):
            self._follow_up()
        self._wakeup.set()

    def _forward(self) -> None:
        reentry.inside.set(True)
        with contextlib.suppress(Unavailable):
            mirror.forward(self._runtime)

    def _follow_up(self) -> None:
        """What maintenance would do in a moment. A caller that delivers for itself has none."""
        for step in report_failures, claims.free:
            with contextlib.suppress(Unavailable):
                step(self._runtime, self._store)
