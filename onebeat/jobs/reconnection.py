"""Workers that take work again within seconds of the broker's return."""

import time
from typing import Any

from celery import bootsteps

_PAUSE = 0.5
_BETWEEN_COMPLAINTS = 30.0


def keep_reconnecting(app: Any) -> None:
    """Left alone, a worker waits up to 30 s between tries and ends after a hundred of them."""
    app.steps["consumer"].add(_Reconnection)


class _Reconnection(bootsteps.Step):
    def __init__(self, consumer: Any, **_: Any) -> None:
        ensure_connected = consumer.ensure_connected

        def eagerly(connection: Any) -> Any:
            connection.ensure_connection = _without_end(connection.ensure_connection)
            try:
                return ensure_connected(connection)
            finally:
                del connection.ensure_connection

        consumer.ensure_connected = eagerly


def _without_end(ensure_connection: Any) -> Any:
    """Celery passes no intervals to kombu, and has no setting for them."""

    def ensure(complain: Any, _max_retries: int | None, **options: Any) -> Any:
        quiet_until = 0.0

        def now_and_then(*details: Any) -> None:
            nonlocal quiet_until
            if time.monotonic() >= quiet_until:
                quiet_until = time.monotonic() + _BETWEEN_COMPLAINTS
                complain(*details)

        pauses = {"interval_start": _PAUSE, "interval_step": 0, "interval_max": _PAUSE}
        return ensure_connection(now_and_then, None, **options | pauses)

    return ensure
