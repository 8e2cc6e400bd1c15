"""Deadlines for calls that have none, and threads that never hold up the exit.

gevent and eventlet may patch `threading` after this module was imported, so its locks are made
when they are needed, and looked up in `threading` each time.
"""

import importlib
import logging
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from onebeat.errors import Unavailable, describe

T = TypeVar("T")

log = logging.getLogger(__name__)


def spawn(name: str, work: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, name=f"onebeat-{name}", daemon=True)
    thread.start()
    return thread


def repeat(name: str, step: Callable[[], object], pause: float, until: threading.Event) -> None:
    """Call `step` on a thread again and again, whatever it raises, until `until` is set."""

    def loop() -> None:
        while not until.is_set():
            try:
                step()
            except Unavailable as error:  # The store's breaker has reported it.
                log.debug("%s: %s", name, describe(error))
            except Exception:
                log.exception("%s failed", name)
            until.wait(pause)

    spawn(name, loop)


def within(timeout: float, work: Callable[[], T]) -> T:
    """What `work` returns, or TimeoutError after `timeout` seconds. The work is left running.

    Socket timeouts cannot do this: they are per read, and name lookup has none.
    """
    call = _Call(work)
    try:
        _start(call)
    except RuntimeError:  # Python 3.12 starts no thread in an exit handler.
        return work()
    if not call.done.acquire(timeout=max(timeout, 0)):
        raise TimeoutError("no answer in time")
    if call.error:
        raise call.error
    return cast(T, call.result)


def allow_imports_at_exit() -> None:
    """redis-py imports `concurrent.futures.thread`, which refuses to load in an exit handler.

    It would register a hook for a stage of the exit that is over, and that nothing here needs.
    """
    flags = vars(threading)
    if flags.get("_SHUTTING_DOWN"):
        flags["_SHUTTING_DOWN"] = False
        try:
            importlib.import_module("concurrent.futures.thread")
        finally:
            flags["_SHUTTING_DOWN"] = True


def green_library() -> str | None:
    """The name of gevent or eventlet, if one of them has turned threads into greenlets."""
    home = type(threading.Lock()).__module__.partition(".")[0]
    return home if home in ("gevent", "eventlet") else None


def natively(work: Callable[[], T]) -> T:
    """Call `work`, which waits in a way that gevent and eventlet cannot see, without halting them.

    It borrows one of their few real threads, so it must end by itself.
    """
    if (library := green_library()) == "gevent":
        import gevent

        call = _Call(work)  # gevent would print what `work` raises.
        gevent.get_hub().threadpool.apply(call.run)
    elif library == "eventlet":
        from eventlet import tpool

        tpool.execute((call := _Call(work)).run)
    else:
        return work()
    if call.error:
        raise call.error
    return cast(T, call.result)


def _held_lock() -> threading.Lock:
    lock = threading.Lock()
    lock.acquire()
    return lock


class _Call:
    def __init__(self, work: Callable[[], object]) -> None:
        self._work = work
        self.result: Any = None
        self.error: BaseException | None = None
        self.done = _held_lock()

    def run(self) -> None:
        try:
            self.result = self._work()
        except BaseException as error:
            self.error = error

    def finish(self) -> None:
        self.run()
        self.done.release()


class _Worker:
    """A real thread that is kept for the next call."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._called = _held_lock()
        spawn("call", self._serve)

    def take(self, call: _Call) -> None:
        self._calls.append(call)
        self._called.release()

    def _serve(self) -> None:
        while self._called.acquire():
            call = self._calls.pop()
            call.run()
            _idle.append(self)
            call.done.release()
            del call


_idle: list[_Worker] = []
os.register_at_fork(after_in_child=_idle.clear)


def _start(call: _Call) -> None:
    if green_library():  # A greenlet is cheap, and cannot serve another real thread's calls.
        spawn("call", call.finish)
        return
    try:
        worker = _idle.pop()
    except IndexError:
        worker = _Worker()
    worker.take(call)
