"""Deadlines for calls that have none, and threads that never hold up the exit."""

import logging
import os
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, TypeVar, cast

from onebeat.errors import Unavailable, describe

T = TypeVar("T")
_Inbox = SimpleQueue[tuple[Callable[[], Any], SimpleQueue[tuple[Any, BaseException | None]]]]

log = logging.getLogger(__name__)
_idle: list[_Inbox] = []
os.register_at_fork(after_in_child=_idle.clear)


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
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        spawn("call", _serve, inbox)
    reply: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
    inbox.put((work, reply))
    try:
        result, error = reply.get(timeout=max(timeout, 0))
    except Empty:
        raise TimeoutError("no answer in time") from None
    if error:
        raise error
    return cast(T, result)


def _serve(inbox: _Inbox) -> None:
    while True:
        work, reply = inbox.get()
        answer: tuple[Any, BaseException | None]
        try:
            answer = work(), None
        except BaseException as error:
            answer = None, error
        _idle.append(inbox)
        reply.put(answer)
        del work, answer
