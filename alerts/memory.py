"""What this process has sent. It is consulted only while Redis does not answer."""

import threading

from alerts.alert import Raised

# Past this, new alerts are not remembered, and may be repeated while Redis is down.
CAPACITY = 50_000
_CLEAN_EVERY = 60


class Memory:
    def __init__(self, _runtime: object = None) -> None:
        self._entries: dict[str, tuple[float, int, str]] = {}
        self._cleaned_at = 0.0
        self._lock = threading.Lock()

    def holder(self, raised: Raised, now: float) -> str | None:
        """The id of the alert that `raised` repeats, if there is one."""
        ends_at, level, alert_id = self._entries.get(raised.key, (0, 0, None))
        return alert_id if now < ends_at and raised.level <= level else None

    def remember(self, raised: Raised, alert_id: str, now: float) -> None:
        """Note an alert that is durably held or delivered, for its own window from `now`."""
        with self._lock:
            if now - self._cleaned_at > _CLEAN_EVERY:
                self._entries = {k: entry for k, entry in self._entries.items() if now < entry[0]}
                self._cleaned_at = now
            if len(self._entries) < CAPACITY or raised.key in self._entries:
                self._entries[raised.key] = now + raised.window, raised.level, alert_id

    def forget(self, key: str) -> None:
        with self._lock:
            self._entries.pop(key, None)
