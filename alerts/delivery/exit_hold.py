"""Keeps a process from exiting, for a while, when it has alerts to deliver."""

import atexit
import threading
import time
from collections.abc import Callable

from onebeat.threads import green_library

LONGEST = 10.0


class ExitHold:
    def __init__(self, is_busy: Callable[[float], bool]) -> None:
        """`is_busy(seconds)` tells whether there is work now, or within that many seconds."""
        self._is_busy = is_busy
        self._lock = threading.Lock()
        self._holding = False
        self._deadline: float | None = None
        if green_library():  # Python may not wait for a greenlet at the exit.
            atexit.register(self._wait_at_exit)

    def hold(self) -> None:
        main = threading.main_thread()
        if threading.current_thread() is main and not main.is_alive():
            self._wait()  # In an exit handler: Python has stopped waiting for threads.
            return
        with self._lock:
            if not self._holding:
                self._holding = True
                threading.Thread(target=self._wait, name="onebeat-exit", daemon=False).start()

    def _wait_at_exit(self) -> None:
        if self._holding:
            self._deadline = self._deadline or time.monotonic() + LONGEST
            self._wait()

    def _wait(self) -> None:
        while True:
            time.sleep(0.02)
            now = time.monotonic()
            if not (self._deadline or threading.main_thread().is_alive()):
                self._deadline = now + LONGEST
            with self._lock:
                left = self._deadline - now if self._deadline else LONGEST
                if left < 0 or not self._is_busy(max(left, 0)):
                    self._holding, self._deadline = False, self._deadline if left < 0 else None
                    return
