"""Makes an outage cost one wait, not one per call."""

import logging
import threading
from collections.abc import Callable

from onebeat.errors import Unavailable, describe
from onebeat.threads import spawn

log = logging.getLogger(__name__)


class Breaker:
    """After a failure, calls are refused at once while a thread waits for the server's return."""

    def __init__(self, name: str, probe: Callable[[], object], pause: float) -> None:
        self.fault: str | None = None
        self._name, self._probe, self._pause = name, probe, pause
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def check(self) -> None:
        if fault := self.fault:
            raise Unavailable(fault)

    def trip(self, error: BaseException) -> Unavailable:
        """Note a failure, and return the error to raise for it."""
        fault = f"{self._name} is unavailable: {describe(error)}"
        with self._lock:
            first, self.fault = self.fault is None, self.fault or fault
        if first:
            try:
                spawn("breaker", self._await_return)
            except RuntimeError:  # With no thread to see the return, each call tries for itself.
                self.fault = None
            else:  # Outside the lock: a logging handler may raise an alert, and come back here.
                log.warning("%s", fault)
        return Unavailable(fault)

    def close(self) -> None:
        self._closed.set()

    def _await_return(self) -> None:
        while not self._closed.wait(self._pause):
            try:
                self._probe()
            except Exception:
                continue
            self.fault = None
            log.warning("%s is back", self._name)
            return
