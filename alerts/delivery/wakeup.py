"""Finds a sender for what was just accepted: a worker, else the sweep, else this process."""

import contextlib
import logging
import time
import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING

from alerts.delivery.standby import signs
from onebeat import presence
from onebeat.errors import Unavailable
from onebeat.redis_client import Command, Script
from onebeat.runtime import Runtime
from onebeat.settings import Settings

if TYPE_CHECKING:
    from onebeat.broker import Publisher

log = logging.getLogger(__name__)

# One message stands for every alert of this long. Under load, each new one enlists a worker.
_AWAKE_MS = 250
_QUIET_SPELL = 0.03
STILL_AWAKE = 0.005
"""In a stream of alerts, how long a caller believes that a worker is awake."""
_PUBLISH_DEADLINE = 0.75
_WHO_DELIVERS = Script(__file__, "who_delivers")


def queue(settings: Settings) -> str:
    """Alerts have a queue of their own, because prefetching defeats priorities."""
    return f"{settings.namespace}.alerts"


def fall_asleep(runtime: Runtime) -> None:
    """Make the next caller send a message."""
    with contextlib.suppress(Unavailable):
        runtime.redis.call("DEL", signs(runtime).awake)


class Dispatcher:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._redis = runtime.redis
        self._has_looked_for_strangers = False
        self._last_alert_at = self._awake_until = 0.0
        self._publishers: dict[str, Publisher] = {}

    def forewarn(self, urgent: bool) -> None:
        """After a quiet spell, or for a P0, wake a worker while the alert is being written."""
        last, self._last_alert_at = self._last_alert_at, time.monotonic()
        if urgent or self._last_alert_at - last > _QUIET_SPELL:
            with contextlib.suppress(Unavailable):
                self._find_sender(regardless=urgent)

    def wake(self, along: Sequence[Command] = ()) -> None:
        """See that what was just committed is delivered. `along` goes in the same round trip."""
        if (now := time.monotonic()) < self._awake_until and self._redis.up:
            self._redis.tell(along)
            return
        with contextlib.suppress(Unavailable):
            if self._find_sender(along):
                self._awake_until = now + STILL_AWAKE
                return
            self._warn_of_strangers()
        from alerts.delivery.courier import Courier

        self._runtime.part(Courier).deliver_before_exit()

    def enlist(self) -> None:
        """Wake one more worker, unless someone has just done so. May raise `Unavailable`."""
        self._find_sender()

    def close(self) -> None:
        for publisher in self._publishers.values():
            publisher.close()

    def _find_sender(self, along: Sequence[Command] = (), regardless: bool = False) -> bool:
        question = _WHO_DELIVERS(signs(self._runtime), [_AWAKE_MS, int(regardless)])
        anyone, *address = self._redis.call_all([*along, question])[-1]
        if address:
            self._publish(address[0])
        return bool(anyone)

    def _warn_of_strangers(self) -> None:
        if not self._has_looked_for_strangers:
            self._has_looked_for_strangers, ours = True, self._runtime.ledger.known_as
            alive = [each for each in presence.processes(self._runtime) if each.alive]
            if strangers := [each for each in alive if each.ledger not in (None, ours)]:
                log.warning(
                    "The replica %s uses another ledger, so this process delivers its own alerts; "
                    "give both the same database_url",
                    strangers[0].replica,
                )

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
            fall_asleep(self._runtime)
            raise
