"""Workers that take work again within seconds of the broker's return."""

import time
from contextlib import suppress
from typing import Any

from celery import bootsteps

from onebeat.redis_dialer import watchful

_PAUSE = 0.5
_BETWEEN_COMPLAINTS = 30.0


def keep_reconnecting(app: Any) -> None:
    """Left alone, a worker waits up to 30 s between tries and ends after a hundred of them."""
    app.steps["consumer"].add(_Reconnection)


class _Reconnection(bootsteps.Step):
    def __init__(self, consumer: Any, **_: Any) -> None:
        ensure_connected = consumer.ensure_connected
        on_loss = consumer.on_connection_error_after_connected

        def connect_eagerly(connection: Any) -> Any:
            if connection.transport.driver_type == "redis":
                connection.transport_options = watchful(connection.transport_options)
            connection.ensure_connection = _without_end(connection.ensure_connection)
            try:
                return ensure_connected(connection)
            finally:
                del connection.ensure_connection

        def survive_loss(error: Exception) -> None:
            # Celery closes a lost connection twice. If it holds unacknowledged messages, kombu's
            # Redis transport raises AttributeError the second time, and that ends the worker.
            consumer.connection.close = _quietly(consumer.connection.close)
            on_loss(error)

        consumer.ensure_connected = connect_eagerly
        consumer.on_connection_error_after_connected = survive_loss


def _quietly(close: Any) -> Any:
    def close_quietly() -> None:
        with suppress(AttributeError):
            close()

    return close_quietly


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
