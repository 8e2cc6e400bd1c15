"""Publishing with a deadline, on a connection of Onebeat's own.

An app's connections retry for ever, which is right for a worker and wrong for a caller.
"""

import contextlib
import ssl
import time
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

import kombu

from onebeat.breaker import Breaker
from onebeat.errors import Unavailable
from onebeat.redis_dialer import DEADLINE, Failover, watchful
from onebeat.runtime import Runtime
from onebeat.settings import Settings
from onebeat.threads import within

T = TypeVar("T")


def celery_settings(settings: Settings) -> dict[str, Any]:
    """How Celery reaches the broker that `settings` name."""
    url = settings.broker_url or settings.require_redis()
    options: dict[str, Any] = {}
    if not url.startswith(("amqp", "pyamqp")):
        options["global_keyprefix"] = f"{settings.namespace}:"
    if url.startswith("sentinel"):
        options["master_name"] = settings.sentinel_master
        options["sentinel_kwargs"] = {"password": settings.sentinel_password}
    if url.startswith("unix://"):
        url = url.replace("unix", "redis+socket", 1).replace("db=", "virtual_host=")
    # Unless it is told to, kombu checks no certificate.
    if url.startswith("rediss") and "ssl_cert_reqs" not in url:
        url += ("&" if "?" in url else "?") + "ssl_cert_reqs=required"
    # Nor does redis-py before version 6 check the name in it.
    if "required" in url.partition("ssl_cert_reqs=")[2][:13].lower() and "hostname=" not in url:
        url += "&ssl_check_hostname=true"
    tls = {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": None}
    return {
        "broker_url": url,
        "broker_transport_options": watchful(options) if options else {},
        "broker_use_ssl": tls if url.startswith("amqps") else False,
    }


class Publisher:
    """Raises `Unavailable` for anything but a timely answer. Safe to share between threads."""

    def __init__(self, runtime: Runtime, **transport_options: Any) -> None:
        if runtime.app:
            self._template = runtime.app.connection_for_write()
        else:
            config = celery_settings(runtime.settings)
            self._template = kombu.Connection(
                config["broker_url"],
                ssl=config["broker_use_ssl"],
                transport_options=config["broker_transport_options"],
            )
        self._options = {
            **watchful(self._template.transport_options or {}),
            **transport_options,
            "socket_timeout": DEADLINE,
            "socket_connect_timeout": DEADLINE,
            "max_retries": 0,
            "confirm_publish": True,
        }
        self._failover = Failover(self._template)
        claims = urlsplit((runtime.settings.redis_url or "").partition(";")[0])
        shared = (claims.hostname, claims.port) == (self._template.hostname, self._template.port)
        self._redis = runtime.redis if shared and runtime.redis.configured else None
        self._idle: list[kombu.Producer] = []
        self._breaker = Breaker("The broker", self.connect_afresh, pause=0.25)

    @property
    def up(self) -> bool:
        """False during an outage, of the claims' Redis too if that is the broker."""
        return self._breaker.fault is None and (self._redis is None or self._redis.up)

    def publish(self, work: Callable[[kombu.Producer], T], timeout: float = DEADLINE) -> T:
        """Call `work` with a connected producer. Pass `retry=False` to what it publishes."""
        self._breaker.check()
        if not self.up:
            raise Unavailable("The broker is unavailable: it is the Redis that has failed")
        deadline = time.monotonic() + timeout
        try:
            return within(timeout, lambda: self._publish(work, deadline))
        except Exception as error:
            self._idle.clear()
            raise self._breaker.trip(error) from None

    def connect_afresh(self) -> None:
        self._idle[:] = [within(DEADLINE, self._connect)]

    def close(self) -> None:
        self._breaker.close()

    def _publish(self, work: Callable[[kombu.Producer], T], deadline: float) -> T:
        try:
            producer = self._idle.pop()
        except IndexError:
            producer = self._connect()
        try:
            if time.monotonic() > deadline:  # The caller has gone on as if this had failed.
                raise TimeoutError("no answer in time")
            result = work(producer)
        except Exception:
            with contextlib.suppress(Exception):
                producer.connection.collect()  # type: ignore[union-attr]
            raise
        self._idle.append(producer)
        return result

    def _connect(self) -> kombu.Producer:
        return kombu.Producer(self._failover.connect(self._open_channel), auto_declare=False)

    def _open_channel(self, broker: kombu.Connection) -> Any:
        connection = broker.clone(transport_options=self._options, connect_timeout=DEADLINE)
        return connection.default_channel
