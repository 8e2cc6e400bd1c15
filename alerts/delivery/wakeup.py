"""Finds a sender for what was just accepted: a worker, else the sweep, else this process."""

import contextlib
import uuid
from typing import TYPE_CHECKING

from onebeat.errors import Unavailable
from onebeat.redis_client import Redis, Script
from onebeat.runtime import Runtime
from onebeat.settings import Settings

if TYPE_CHECKING:
    from onebeat.broker import Publisher

# One message stands for every alert of this long. Under load, each new one enlists a worker.
_AWAKE_MS = 250
_PUBLISH_DEADLINE = 0.75
_WHO_DELIVERS = Script(__file__, "who_delivers")


def queue(settings: Settings) -> str:
    """Alerts have a queue of their own, because prefetching defeats priorities."""
    return f"{settings.namespace}.alerts"


def fall_asleep(redis: Redis) -> None:
    """Make the next caller send a message."""
    with contextlib.suppress(Unavailable):
        redis.call("DEL", redis.key("awake"))


class Waker:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._redis = runtime.redis
        self._keys = [self._redis.key(name) for name in ("alive:worker", "alive:sweep", "awake")]
        self._publishers: dict[str, Publisher] = {}

    def wake(self, urgent: bool = False) -> None:
        try:
            awake_for = 0 if urgent else _AWAKE_MS
            sweep, worker, *address = self._redis.run(_WHO_DELIVERS, self._keys, [awake_for])
            if address:
                self._publish(address[0])
            if worker or sweep:
                return
        except Unavailable:
            pass
        from alerts.delivery.courier import Courier

        self._runtime.part(Courier).deliver_before_exit()

    def close(self) -> None:
        for publisher in self._publishers.values():
            publisher.close()

    def _publish(self, key_prefix: str) -> None:
        """Send `alerts.dispatch` with no arguments, in Celery's protocol 2, without Celery."""
        if key_prefix not in self._publishers:
            from onebeat.broker import Publisher

            self._publishers[key_prefix] = Publisher(self._runtime, global_keyprefix=key_prefix)
        app = self._runtime.app
        headers = {"lang": "py", "task": "alerts.dispatch", "id": str(uuid.uuid4())}
        try:
            self._publishers[key_prefix].publish(
                lambda producer: producer.publish(
                    ([], {}, None),
                    routing_key=queue(self._runtime.settings),
                    headers=headers | {"ignore_result": True},
                    serializer=app.conf.task_serializer if app else "json",
                    delivery_mode=1,
                    retry=False,
                ),
                _PUBLISH_DEADLINE,
            )
        except Unavailable:
            fall_asleep(self._redis)
            raise
