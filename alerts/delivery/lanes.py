"""The threads that talk to channels. Each channel has two lanes: one for P0, one for the rest."""

import random
import time
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import NamedTuple

from alerts import channels
from alerts.channels import Channel, ChannelError
from alerts.message import Message
from onebeat.runtime import Runtime
from onebeat.threads import spawn

# A send starts within START_WITHIN of its lease and takes at most TIMEOUT, so it ends in time.
START_WITHIN = 2.0
LEASE = START_WITHIN + channels.TIMEOUT + 1.0
WIDTH = 8
_LONGEST_BACKOFF, _LONGEST_P0_BACKOFF = 300.0, 15.0
_LONGEST_RETRY_AFTER = 6 * 3600.0


class Send(NamedTuple):
    """One request to a channel: a message, or a digest of several."""

    messages: Sequence[Message]
    start_by: float  # By the monotonic clock.
    report: Callable[[bool, ChannelError | None], None]  # Whether it was tried, and how it failed.


def backoff(error: ChannelError, failures: int, urgent: bool) -> float:
    """How long to wait after the given number of failures in a row."""
    if error.retry_after:
        return min(error.retry_after, _LONGEST_RETRY_AFTER)
    longest = _LONGEST_P0_BACKOFF if urgent else _LONGEST_BACKOFF
    return min(2.0 ** min(failures - 1, 16), longest) * random.uniform(0.5, 1)


class Lane:
    def __init__(self, name: str, channel: Channel, urgent: bool) -> None:
        self.name, self.channel, self.urgent = name, channel, urgent
        self.paced = bool(channel.pace) and not urgent
        self.refuse_until = 0.0  # By the monotonic clock.
        self._queue: SimpleQueue[Send | None] = SimpleQueue()
        self._threads = 0

    def put(self, send: Send) -> None:
        """Queue `send`. It is reported, from another thread, whether or not it is tried."""
        self._queue.put(send)
        if self._threads < WIDTH:
            self._threads += 1
            spawn(f"send-{self.name}", self._work)

    def close(self) -> None:
        self.refuse_until = float("inf")
        for _ in range(self._threads):
            self._queue.put(None)

    def _work(self) -> None:
        while send := self._queue.get():
            tried = self.refuse_until <= time.monotonic() <= send.start_by
            error = self._try(send.messages) if tried else None
            if error and error.retry_after:
                wait = backoff(error, 1, self.urgent)
                self.refuse_until = max(self.refuse_until, time.monotonic() + wait)
            send.report(tried, error)

    def _try(self, messages: Sequence[Message]) -> ChannelError | None:
        try:
            if len(messages) == 1:
                self.channel.send(messages[0])
            else:
                self.channel.send_digest(messages)
        except ChannelError as error:
            return error
        except Exception as error:  # Its text may hold the channel's secrets.
            return ChannelError(f"the channel's code raised {type(error).__name__}")
        return None


class Lanes(dict[tuple[str, bool], Lane]):
    """By channel name and urgency, the urgent ones first."""

    def __init__(self, runtime: Runtime) -> None:
        loaded = channels.load(runtime.settings.channels)
        for urgent in (True, False):
            for name, channel in loaded.items():
                self[name, urgent] = Lane(name, channel, urgent)

    def close(self) -> None:
        for lane in self.values():
            lane.close()
