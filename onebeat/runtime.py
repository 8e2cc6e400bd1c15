"""What one process holds: its settings, its stores, and one of each part built on them."""

import atexit
import os
import socket
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from onebeat import settings

if TYPE_CHECKING:
    from celery import Celery

    from onebeat.ledger import Ledger
    from onebeat.redis_client import Redis

T = TypeVar("T")


class Runtime:
    def __init__(self, settings: settings.Settings, app: "Celery[Any] | None" = None) -> None:
        self.settings = settings
        self.app = app
        self.replica = os.environ.get("ONEBEAT_REPLICA") or socket.gethostname()
        self.closed = threading.Event()
        self._parts: dict[object, Any] = {}
        self._lock = threading.RLock()

    def part(self, build: "Callable[[Runtime], T]") -> T:
        """This runtime's one `build(self)`. Parts are made on first use and never cross a fork."""
        if build not in self._parts:
            with self._lock:
                if build not in self._parts:
                    self._parts[build] = build(self)
        return cast(T, self._parts[build])

    @property
    def redis(self) -> "Redis":
        return self.part(_redis)

    @property
    def ledger(self) -> "Ledger":
        return self.part(_ledger)

    def close(self) -> None:
        """End the parts' threads and connections."""
        self.closed.set()
        for part in reversed(list(self._parts.values())):
            if hasattr(part, "close"):
                part.close()


def _redis(runtime: Runtime) -> "Redis":
    from onebeat.redis_client import Redis

    return Redis(runtime.settings)


def _ledger(runtime: Runtime) -> "Ledger":
    from onebeat.ledger import Ledger

    return Ledger(runtime.settings.database_url)


_app: "Celery[Any] | None" = None
_current: Runtime | None = None
_lock = threading.RLock()


def current() -> Runtime:
    """This process's runtime. The first call reads the settings and may raise SettingsError."""
    global _current
    if _current is None:
        with _lock:
            _current = _current or Runtime(settings.load(_app.conf if _app else None), _app)
    return _current


def adopt(app: "Celery[Any]") -> None:
    """Use `app`'s broker, and let its settings stand in for those that are not given."""
    global _app
    if app is not _app:
        _app = app
        if _current:
            _current.app = app


def reset() -> None:
    """Close the runtime and forget the app, so that the next use reads the settings again."""
    global _app, _current
    if _current:
        _current.close()
    _app = _current = None


def _after_fork() -> None:
    global _current, _lock
    _lock = threading.RLock()
    if parent := _current:
        _current = Runtime(parent.settings, parent.app)
        # The parent's threads are gone, but their frames would keep its sockets open for ever.
        for part in parent._parts.values():
            if hasattr(part, "abandon"):
                part.abandon()


os.register_at_fork(after_in_child=_after_fork)
atexit.register(reset)
