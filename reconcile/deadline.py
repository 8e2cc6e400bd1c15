"""The time that a pass has, and work on several threads that keeps to it."""

import threading
import time
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from typing import TypeVar

from onebeat.durations import spell
from onebeat.threads import spawn
from reconcile.errors import PassFailed

T = TypeVar("T")

# The most requests that the provider has to answer at once.
THREADS = 16


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._at = time.monotonic() + seconds
        self._cancelled = threading.Event()

    def left(self) -> float:
        """The seconds left. Raises PassFailed when there are none."""
        left = self._at - time.monotonic()
        if left <= 0 or self._cancelled.is_set():
            raise PassFailed(f"the pass did not end within {spell(self._seconds)}")
        return left

    def sleep(self, seconds: float) -> None:
        self._cancelled.wait(min(seconds, self.left()))
        self.left()

    def cancel(self) -> None:
        self._cancelled.set()


def side_by_side(work: Callable[[T], None], items: Sequence[T], deadline: Deadline) -> None:
    """Call `work` for each item. The first error ends the deadline, and is raised.

    Unlike an executor, this waits for no thread that hangs, here or when the process exits.
    """
    waiting = list(reversed(items))
    ends: SimpleQueue[BaseException | None] = SimpleQueue()

    def drain() -> None:
        try:
            while True:
                try:
                    item = waiting.pop()
                except IndexError:
                    return ends.put(None)
                deadline.left()
                work(item)
        except BaseException as error:
            ends.put(error)

    try:
        for _ in [spawn("reconcile", drain) for _ in items[:THREADS]]:
            if error := _next_end(ends, deadline):
                raise error
    except BaseException:
        deadline.cancel()
        raise


def _next_end(ends: SimpleQueue[T], deadline: Deadline) -> T:
    while True:
        try:
            return ends.get(timeout=deadline.left())
        except Empty:
            continue
