"""What one process holds: its settings, its stores, and one of each part built on them."""

import atexit
import contextlib
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar, cast

from onebeat import settings, threads

if TYPE_CHECKING:
    from celery import Celery

    from onebeat.ledger import Ledger
    from onebeat.redis_client import Redis

T = TypeVar("T")

log = logging.getLogger(__name__)


class Runtime:
    def __init__(self, settings: settings.Settings, app: "Celery[Any] | None" = None) -> None:
        self.settings = settings
        self.app = app
        self.replica = os.environ.get("ONEBEAT_REPLICA") or socket.gethostname()
        self.closed = threading.Event()
        self._parts: dict[object, Any] = {}
        self._lock = threading.RLock()
        self._lock_kind = threading.Lock

    def part(self, build: "Callable[[Runtime], T]") -> T:
        """This runtime's one `build(self)`. Parts are made on first use and never cross a fork."""
        if build not in self._parts:
            threads.allow_imports_at_exit()
            with self._lock:
                if build not in self._parts:
                    self._parts[build] = build(self)
        return cast(T, self._parts[build])

    def supply(self, build: "Callable[[Runtime], object]", part: object) -> None:
        """Use `part` in place of `build(self)`."""
        self._parts[build] = part

    @property
    def redis(self) -> "Redis":
        return self.part(_redis)

    @property
    def ledger(self) -> "Ledger":
        return self.part(_ledger)

    def require_stores(self) -> None:
        """For a worker, a beat or a server: raise SettingsError unless both stores are named well.

        It connects to nothing.
        """
        self.settings.require_redis()
        _ = self.redis, self.ledger  # Each checks its URL as it is made.
        self.part(_warn_of_a_default_ledger)

    def close(self) -> None:
        """End the parts' threads and connections."""
        self.closed.set()
        for part in reversed(list(self._parts.values())):
            if hasattr(part, "close"):
                part.close()

    def _abandon(self) -> None:
        """In a forked child, let go of what the parent's threads held, such as their sockets."""
        if threads.green_library():  # Greenlets, unlike threads, live on in the child.
            self.closed.set()
        for part in self._parts.values():
            if hasattr(part, "abandon"):
                part.abandon()


def _redis(runtime: Runtime) -> "Redis":
    from onebeat.redis_client import Redis

    return Redis(runtime.settings, runtime.app)


def _ledger(runtime: Runtime) -> "Ledger":
    from onebeat.ledger import Ledger

    return Ledger(runtime.settings.database_url)


def _warn_of_a_default_ledger(runtime: Runtime) -> None:
    if runtime.settings.ledger_is_default:
        log.warning("No database_url is set, so the ledger is .onebeat/ledger.db on this machine")


_app: "Celery[Any] | None" = None
_settings: settings.Settings | None = None
_given: Runtime | None = None
# One runtime for each type of `threading.Lock`. Once gevent or eventlet has patched that, the real
# locks and sockets of an earlier runtime would halt every greenlet, so a new one is built.
_runtimes: dict[object, Runtime] = {}
# A runtime that was replaced goes on delivering what it had accepted, until the exit.
_replaced: list[Runtime] = []


def current() -> Runtime:
    """This process's runtime. The first call reads the settings and may raise SettingsError."""
    global _settings
    if found := _given or _runtimes.get(threading.Lock):
        return found
    # No lock is needed: a runtime does nothing until it is used, so a race only wastes one.
    _settings = _settings or settings.load(_app)
    return _runtimes.setdefault(threading.Lock, Runtime(_settings, _app))


@contextlib.contextmanager
def using(runtime: Runtime) -> Iterator[Runtime]:
    """Make `runtime` the current one for the whole process, inside the block. It is left open."""
    global _given
    previous, _given = _given, runtime
    try:
        yield runtime
    finally:
        _given = previous


def adopt(app: "Celery[Any]") -> None:
    """Use `app`'s broker and its settings from now on."""
    global _app, _settings
    if app is _app:
        return
    first, _app = _app is None, app
    if first:  # Whatever was read so far was read without the app's own settings.
        _replaced.extend(_runtimes.values())
        _runtimes.clear()
        _settings = None
    for runtime in _runtimes.values():
        runtime.app = app


def adopted() -> "Celery[Any] | None":
    return _app


def close() -> None:
    """Close the runtime. A later use, as by another exit handler, builds a new one."""
    for runtime in (*_runtimes.values(), *_replaced):
        # Greenlets cannot wait for real threads that have since begun to use patched locks.
        if runtime._lock_kind is threading.Lock:
            runtime.close()
    _runtimes.clear()
    _replaced.clear()


def reset() -> None:
    """Close the runtime and forget the app, so that the next use reads the settings again."""
    global _app, _settings
    close()
    _app = _settings = None


def _after_fork() -> None:
    global _given
    for runtime in filter(None, (*_runtimes.values(), *_replaced, _given)):
        runtime._abandon()
    _runtimes.clear()
    _replaced.clear()
    _given = _given and Runtime(_given.settings, _given.app)


os.register_at_fork(after_in_child=_after_fork)
atexit.register(close)
