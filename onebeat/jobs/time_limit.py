"""A WindowTask's time limit, also where Celery has none: in beat, and in thread and solo pools."""

import ctypes
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from onebeat import durations, threads

T = TypeVar("T")

# A prefork pool kills the process at the same limit, and the outcome must be recorded first.
_HEAD_START = 0.5


class Overrun(BaseException):
    """Raised inside a run at its time limit. Not an Exception, so that no retry loop eats it."""


class TimeLimit:
    def __init__(self, limit: float | None, since: float, give_up: Callable[[str], object]) -> None:
        """`since` is on the monotonic clock. `give_up` is called from another thread."""
        self.overran: str | None = None
        self._limit, self._since, self._give_up = limit, since, give_up
        self._runner = ctypes.c_ulong(threading.get_ident())
        self._lock = threading.Lock()
        self._ended = threading.Event()

    def enforce(self, work: Callable[[], T]) -> T:
        """What `work` returns. Raises TimeoutError if it had to be interrupted."""
        if not self._limit:
            return work()
        thread = None
        try:
            try:
                thread = threads.spawn("time-limit", self._watch, self._limit)
                return work()
            finally:
                with self._lock:
                    self._ended.set()
                    if self.overran:  # It may still be pending, and must not strike later.
                        ctypes.pythonapi.PyThreadState_SetAsyncExc(self._runner, None)
        except Overrun:
            raise TimeoutError(self.overran) from None
        finally:
            self._ended.set()
            if thread:
                thread.join()

    def _watch(self, limit: float) -> None:
        deadline = self._since + max(limit - _HEAD_START, limit * 0.75)
        self._ended.wait(deadline - time.monotonic())
        with self._lock:
            if self._ended.is_set():
                return
            self.overran = past(limit)
            # A run that is blocked in a system call meets this when the call returns.
            ctypes.pythonapi.PyThreadState_SetAsyncExc(self._runner, ctypes.py_object(Overrun))
        self._give_up(self.overran)


def past(limit: float) -> str:
    return f"it ran past its time limit of {durations.spell(limit)}"
