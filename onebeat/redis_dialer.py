"""Opens connections to Redis: as the Celery app does if it is the app's Redis, else by its URL."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

from onebeat.errors import SettingsError, describe
from onebeat.settings import Settings, celery_app

T = TypeVar("T")
Dial = Callable[[], Any]
"""Returns an open redis-py connection to the current master."""

DEADLINE = 1.5
# Short enough to pass over a hung sentinel within the deadline.
_SENTINEL_OPTIONS = {"socket_timeout": 0.4, "socket_connect_timeout": 0.4, "retry": None}
_OPTIONS = {"socket_timeout": DEADLINE, "protocol": 2}


def dialer(settings: Settings, app: Any = None) -> Dial:
    url = settings.require_redis()
    if app and url == celery_app.redis_broker(app):
        return _as_the_broker(app)
    if app and url == celery_app.redis_backend(app):
        return partial(_open, cache(lambda: app.backend.client.connection_pool))
    return _by_url(url, settings)


def watchful(options: Mapping[str, Any]) -> dict[str, Any]:
    """kombu's options for Redis, with timeouts where none are given.

    Without them kombu waits for ever on a host that has vanished, and never sees a failover.
    """
    timeouts = {"socket_timeout": 5, "socket_connect_timeout": 2, "health_check_interval": 2}
    if "master_name" in options:
        options = {
            **options,
            "sentinel_kwargs": _SENTINEL_OPTIONS | (options.get("sentinel_kwargs") or {}),
        }
    return {**timeouts, **options}


class Failover:
    """The brokers that one kombu connection lists. The last that answered is tried first."""

    def __init__(self, connection: Any) -> None:
        self._brokers = [connection]
        if not str(connection.transport_cls).startswith("sentinel"):  # Sentinels form one pool.
            for url in connection.alt[1:]:
                self._brokers.append(other := connection.clone())
                other.switch(url)

    def connect(self, attempt: Callable[[Any], T]) -> T:
        """What `attempt` gives for the first of them for which it does not raise."""
        *others, last = brokers = self._brokers
        for i, broker in enumerate(others, 1):
            try:
                return attempt(broker)
            except Exception:
                self._brokers = brokers[i:] + brokers[:i]
        return attempt(last)


def _as_the_broker(app: Any) -> Dial:
    from kombu.transport import virtual

    @cache
    def failover() -> Failover:
        options = watchful(app.conf.broker_transport_options) | {"socket_connect_timeout": DEADLINE}
        return Failover(app.connection_for_write(transport_options=options))

    def pool(broker: Any) -> Any:
        # kombu's channel turns the settings into a pool, and would connect as it is made.
        transport = broker.create_transport()
        channel = type("Channel", (transport.Channel,), {"__init__": virtual.Channel.__init__})
        return channel(transport).pool

    return lambda: failover().connect(lambda broker: _open(partial(pool, broker)))


def _open(find_pool: Callable[[], Any]) -> Any:
    pool = find_pool()
    # A pool adds its handling of maintenance notices, which needs protocol 3.
    options = {k: v for k, v in pool.connection_kwargs.items() if "maint_notifications" not in k}
    return _connected(pool.connection_class(**options | _OPTIONS))


def _connected(connection: Any) -> Any:
    connection.connect()
    return connection


def _by_url(urls: str, settings: Settings) -> Dial:
    import redis

    sentinels = urls.split(";") if urls.startswith("sentinel") else []
    url = sentinels[0].replace("sentinel", "redis", 1) if sentinels else urls
    try:
        pool = redis.ConnectionPool.from_url(url, **_OPTIONS)
        connection, options = pool.connection_class, dict(pool.connection_kwargs)
        if url.startswith("rediss"):
            # Celery spells it CERT_NONE. Before version 6, redis-py checks no name by itself.
            level = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
            options = {"ssl_check_hostname": level != "none"} | options | {"ssl_cert_reqs": level}
        connection(**options)
    except (ValueError, TypeError, redis.RedisError) as error:
        raise SettingsError(f"redis_url: {describe(error)}") from None
    if not sentinels:
        return lambda: _connected(connection(**options))

    sentinel = redis.Sentinel(
        [(one.hostname or "", one.port or 26379) for one in map(urlsplit, sentinels)],
        sentinel_kwargs={"password": settings.sentinel_password, **_SENTINEL_OPTIONS},
    )

    def dial_master() -> Any:
        host, port = sentinel.discover_master(settings.sentinel_master or "")
        return _connected(connection(**options | {"host": host, "port": port}))

    return dial_master
