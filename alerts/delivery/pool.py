"""The threads that talk to one channel. Each queue has its own, so none waits for another."""

import queue
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from alerts import policy
from alerts.channels import Channel, ChannelError
from alerts.policy import PendingDelivery
from alerts.store.deliveries import Failure, Lease, Receipt, Result
from alerts.store.queues import Queue
from onebeat.threads import spawn

WIDTH = 8
LARGEST_DIGEST = 5_000
_LARGEST_LEASE = 500
_WORK_AHEAD = 0.25  # Seconds. What is leased can no longer be muted or overtaken.
_START_WITHIN = 2.0


class Request(NamedTuple):
    lease: Lease
    batch: Sequence[PendingDelivery]


class ChannelPool:
    def __init__(
        self,
        source: Queue,
        channel: Channel,
        now: Callable[[], float],
        is_wanted: Callable[[PendingDelivery], bool],
        report: Callable[[Result], None],
    ) -> None:
        self.queue, self.channel, self.interval = source, channel, channel.interval
        self.last_kinds: dict[int, str] = {}
        self._now, self._is_wanted, self._report = now, is_wanted, report
        self._requests: queue.Queue[Request | None] = queue.Queue()
        self._threads = self._queued = 0
        self._done: list[None] = []
        self._usual_duration = 1.0
        self._paused_until = 0.0

    @property
    def room(self) -> int:
        """How many more requests it could start within moments."""
        if time.monotonic() < self._paused_until:
            return 0
        self._queued -= (done := len(self._done))
        del self._done[:done]
        if self.interval:
            return (WIDTH if self.queue.urgent else 1) - self._queued
        ahead = int(WIDTH * _WORK_AHEAD / self._usual_duration)
        most = min(max(ahead, 2 * WIDTH), _LARGEST_LEASE)
        # A lease costs a commit, so wait until a good share of the last one is done.
        return most - self._queued if self._queued <= most // 2 else 0

    def put(self, request: Request) -> None:
        """Its result is reported from another thread, whether or not it is tried."""
        self._queued += 1
        self._requests.put(request)
        if self._threads < min(self._queued, WIDTH):
            self._threads += 1
            spawn(f"send-{self.queue.channel}", self._work)

    def close(self) -> None:
        self._paused_until = float("inf")
        for _ in range(self._threads):
            self._requests.put(None)

    def _work(self) -> None:
        while request := self._requests.get():
            result = Result(self.queue.channel, request.lease, request.batch)
            began = time.monotonic()
            is_late = self._now() > request.lease.taken_at + _START_WITHIN
            if (
                self._paused_until <= began
                and not is_late
                and all(map(self._is_wanted, request.batch))
            ):
                result = self._send(result)
                self._usual_duration += (time.monotonic() - began - self._usual_duration) / 4
            self._done.append(None)
            self._report(result)

    def _send(self, result: Result) -> Result:
        messages = [each.message for each in result.batch]
        if self.queue.urgent and len(messages) > 1:
            first = messages[0]  # Its id stays the same on a retry, while later ones join it.
            count, progress = len(messages), first.progress
            messages = [replace(messages[-1], id=first.id, count=count, progress=progress)]
        began_at = self._now()
        try:
            self.channel.deliver(messages)
        except ChannelError as error:
            return self._failed(result, error)
        return result._replace(receipt=Receipt(began_at, self._now()))

    def _failed(self, result: Result, error: ChannelError) -> Result:
        failures = min(each.failures for each in result.batch) + 1
        wait = policy.backoff(failures, error.retry_after, self.queue.urgent, random.random())
        if error.retry_after:
            self._paused_until = max(self._paused_until, time.monotonic() + wait)
        final = error.final or self._now() >= max(each.expires_at for each in result.batch)
        progress = error.progress or result.batch[0].message.progress
        failure = Failure(str(error)[:500], final, progress, bool(error.retry_after))
        return result._replace(retry_in=wait, failure=failure)
