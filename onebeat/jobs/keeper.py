"""The thread beside a run: it renews the lease, and ends a run that passes its time limit."""

import ctypes
import math
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from onebeat import durations
from onebeat.jobs.rules import RENEWAL

T = TypeVar("T")

# A prefork pool kills the process at the same limit, and the outcome must be recorded first.
_HEAD_START = 0.5


class Overrun(BaseException):
    """Raised inside a run at its time limit. Not an Exception, so that no retry loop eats it."""


class Keeper:
    def __init__(
        self, limit: float | None, renew: Callable[[], None], give_up: Callable[[str], object]
    ) -> None:
        self.overran: str | None = None
        self._limit, self._renew, self._give_up = limit or math.inf, renew, give_up
        self._runner = ctypes.c_ulong(threading.get_ident())
        self._lock = threading.Lock()
        self._ended = threading.Event()
        # From now, as the pool counts it, and not from when the window has been claimed.
        self._deadline = time.monotonic() + max(self._limit - _HEAD_START, self._limit * 0.75)

    def keep(self, work: Callable[[], T]) -> T:
        """What `work` returns. Raises TimeoutError if it had to be interrupted."""
        thread = threading.Thread(target=self._watch, name="onebeat-keeper", daemon=True)
        try:
            try:
                thread.start()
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
            thread.join()

    def _watch(self) -> None:
        while (left := self._deadline - time.monotonic()) > 0:
            if self._ended.wait(min(RENEWAL, left)):
                return
            if left > RENEWAL:
                self._renew()
        with self._lock:
            if self._ended.is_set():
                return
            self.overran = f"it ran past its time limit of {durations.spell(self._limit)}"
            # A run that is blocked in a system call meets this when the call returns.
            ctypes.pythonapi.PyThreadState_SetAsyncExc(self._runner, ctypes.py_object(Overrun))
        self._give_up(self.overran)
