"""A connection to Django's database that a long-lived beat can keep."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from django.db import Error, InterfaceError, OperationalError, connections

from onebeat import threads
from onebeat.errors import Unavailable, describe

T = TypeVar("T")


class Connections:
    """Django gives each thread a connection and never waits less than for ever on it.

    Here a call borrows an idle connection and has a deadline. One that fails is not used again.
    """

    def __init__(self, alias: str) -> None:
        self._alias = alias
        self._idle: list[Any] = []

    def call(self, work: Callable[[], T], timeout: float) -> T:
        """`work` uses the ORM, and may be called twice. Raises `Unavailable`."""
        given_up = threading.Event()

        def attempt() -> T:
            with suppress(IndexError, InterfaceError, OperationalError):
                return self._using(self._idle.pop(), work, given_up)
            if given_up.is_set():
                raise TimeoutError
            # None was idle, or the server has dropped it since its last use.
            fresh = connections.create_connection(self._alias)
            fresh.inc_thread_sharing()
            return self._using(fresh, work, given_up)

        try:
            return threads.within(timeout, attempt)
        except (Error, TimeoutError) as error:
            given_up.set()
            raise Unavailable(describe(error)) from None

    def close(self) -> None:
        while self._idle:
            _close(self._idle.pop())

    def _using(self, connection: Any, work: Callable[[], T], given_up: threading.Event) -> T:
        connections[self._alias] = connection
        try:
            result = work()
        except BaseException:
            _close(connection)
            raise
        finally:
            del connections[self._alias]
        connection.queries_log.clear()  # With DEBUG, Django keeps the last 9,000 statements.
        if given_up.is_set():
            _close(connection)
        else:
            self._idle.append(connection)
        return result


def _close(connection: Any) -> None:
    with suppress(Error):
        connection.close()
