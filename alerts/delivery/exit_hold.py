"""Keeps a process from exiting, for a while, when it has alerts to deliver."""

import threading
import time
from collections.abc import Callable

LONGEST = 10.0


class ExitHold:
    def __init__(self, busy: Callable[[float], bool]) -> None:
        """`busy(seconds)` tells whether there is work now, or within that many seconds."""
        self._busy = busy
        self._lock = threading.Lock()
        self._holding = False

    def hold(self) -> None:
        with self._lock:
            if not self._holding:
                self._holding = True
                threading.Thread(target=self._wait, name="onebeat-exit", daemon=False).start()

    def _wait(self) -> None:
        deadline = time.monotonic() + LONGEST
        while True:
            time.sleep(0.02)
            if threading.main_thread().is_alive():
                deadline = time.monotonic() + LONGEST
            with self._lock:
                left = deadline - time.monotonic()
                if left < 0 or not self._busy(left):
                    self._holding = False
                    return
