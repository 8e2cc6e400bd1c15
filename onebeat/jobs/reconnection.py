"""Workers that take work again within seconds of the broker's return."""

import logging
import time
from contextlib import closing
from typing import Any

from celery import bootsteps
from celery.worker.state import maybe_shutdown
from redis import ReadOnlyError

from onebeat.errors import describe
from onebeat.redis_dialer import watchful

log = logging.getLogger("celery.worker.consumer.consumer")

_PAUSE = 0.5
_BETWEEN_COMPLAINTS = 30.0


def keep_reconnecting(app: Any) -> None:
    """Left alone, a worker waits up to 30 s between tries and ends after a hundred of them."""
    app.steps["consumer"].add(_Reconnection)


class _Reconnection(bootsteps.Step):
    def __init__(self, consumer: Any, **_: Any) -> None:
        conf, ensure_connected = consumer.app.conf, consumer.ensure_connected
        on_redis = consumer.conninfo.transport.driver_type == "redis"
        if on_redis:  # Without this, a worker ends when a failover makes its Redis a replica.
            conf.broker_channel_error_retry = True

        def connect_eagerly(connection: Any) -> Any:
            if on_redis:
                connection.transport_options = watchful(connection.transport_options)
            at_start = conf.broker_connection_retry_on_startup
            use_at_start = consumer.first_connection_attempt and at_start is not None
            if at_start if use_at_start else conf.broker_connection_retry:
                if on_redis:
                    _wait_while_read_only(connection)
                _wait_for(connection)
            connection = ensure_connected(connection)
            if on_redis:
                # Celery closes a lost connection twice, and ignores these errors as it does. With
                # unacknowledged messages, kombu raises AttributeError the second time.
                connection.channel_errors += (AttributeError,)
            return connection

        def update_strategies() -> None:
            # A task that ended during an outage is acknowledged on the closed channel, where kombu
            # raises AttributeError. An acknowledgement ignores the errors that its strategy saw.
            errors = consumer.connection_errors
            consumer.connection_errors = (*errors, AttributeError)
            try:
                build_strategies()
            finally:
                consumer.connection_errors = errors

        consumer.ensure_connected = connect_eagerly
        if on_redis:
            build_strategies, consumer.update_strategies = (
                consumer.update_strategies,
                update_strategies,
            )


def _wait_while_read_only(connection: Any) -> None:
    """Each start on a replica would fail half way, five times a second."""
    if _is_read_only(connection):
        log.error("consumer: %s is a read-only replica; waiting", connection.as_uri())
        while _is_read_only(connection):
            maybe_shutdown()
            time.sleep(_PAUSE)


def _is_read_only(connection: Any) -> bool:
    """On a new connection each time, since the host's name may have moved to the new master."""
    try:
        transport = connection.create_transport()
        with closing(transport.create_channel(transport)) as channel:
            channel.client.delete("_kombu.binding.onebeat-probe")
    except Exception as error:  # Any other is for the real connection to meet and report.
        return isinstance(error, ReadOnlyError)
    return False


def _wait_for(connection: Any) -> None:
    """Celery passes no intervals to kombu, and has no setting for them."""
    quiet_until = 0.0

    def complain(error: Exception, _pause: float) -> None:
        nonlocal quiet_until
        if time.monotonic() >= quiet_until:
            quiet_until = time.monotonic() + _BETWEEN_COMPLAINTS
            log.error("consumer: Cannot connect to %s: %s", connection.as_uri(), describe(error))

    pauses = {"interval_start": _PAUSE, "interval_step": 0, "interval_max": _PAUSE}
    connection.ensure_connection(complain, None, callback=maybe_shutdown, **pauses)
