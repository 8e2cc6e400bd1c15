"""The windows whose alert this process has sent, or whose one extra copy it knows to have gone.

While Redis is down, a repeat of one of these does not fail open: a store decides.
"""

from collections.abc import Iterable

from alerts.policy import Window
from onebeat.runtime import Runtime

CAPACITY = 50_000  # Past this, an alert may get its one extra copy from this process too.
_CLEAN_EVERY = 60


class Memory:
    def __init__(self, _: Runtime | None = None) -> None:
        self._windows: dict[str, Window] = {}
        self._cleaned_at = 0.0

    def holding(self, key: str, level: int, now: float) -> Window | None:
        """The open window that an alert of this key and level would repeat."""
        window = self._windows.get(key)
        return window if window and now < window.ends_at and level <= window.level else None

    def remember(self, windows: Iterable[Window], now: float) -> None:
        if now - self._cleaned_at > _CLEAN_EVERY:
            self._cleaned_at, known = now, self._windows.copy()
            self._windows = {key: window for key, window in known.items() if now < window.ends_at}
        for window in windows:
            if len(self._windows) < CAPACITY or window.key in self._windows:
                self._windows[window.key] = window

    def forget(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._windows.pop(key, None)
