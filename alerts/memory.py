"""What this process has sent. While Redis is down, the ledger decides on repeats of these."""

from alerts.alert import Raised

CAPACITY = 50_000  # Past this, an alert may get its one extra copy from this process too.
_CLEAN_EVERY = 60


class Memory:
    def __init__(self) -> None:
        self._windows: dict[str, tuple[float, int]] = {}
        self._cleaned_at = 0.0

    def has_sent(self, raised: Raised, now: float) -> bool:
        ends_at, level = self._windows.get(raised.key, (0, 0))
        return now < ends_at and raised.level <= level

    def remember(self, raised: Raised, now: float) -> None:
        if now - self._cleaned_at > _CLEAN_EVERY:
            self._cleaned_at, known = now, self._windows.copy()
            self._windows = {key: window for key, window in known.items() if now < window[0]}
        if len(self._windows) < CAPACITY or raised.key in self._windows:
            self._windows[raised.key] = now + raised.window, raised.level
