"""Which Redis a Celery app uses. How it is reached is left to Celery: see `redis_dialer`."""

from typing import Any

from onebeat.errors import SettingsError, describe


def broker_url(app: Any) -> str:
    """The broker that the app publishes to, also if `-b` or the environment names it."""
    url = app.conf.broker_write_url or ""
    return url if isinstance(url, str) else ";".join(url)


def redis_broker(app: Any) -> str | None:
    from kombu.transport import get_transport_cls, redis

    url = broker_url(app)
    scheme, separator, _ = url.partition("://")
    name = app.conf.broker_transport or (separator and scheme.partition("+")[0])
    if not name:
        return None
    try:
        transport: Any = get_transport_cls(name) if isinstance(name, str) else name
    except (KeyError, ImportError) as error:
        raise SettingsError(f"the app's broker_url: {describe(error)}") from None
    return (url or "redis://") if issubclass(transport, redis.Transport) else None


def redis_backend(app: Any) -> str | None:
    url = app.conf.result_backend
    scheme = isinstance(url, str) and url.partition("://")[0].partition("+")[0]
    return url if scheme in ("redis", "rediss", "sentinel") else None
