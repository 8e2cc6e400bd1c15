"""A lock and a receipt in Redis for each delivery, for the times when no one store can tell.

A delivery may be in the ledger and in a fallback store at once. And while the ledger is down, its
leases lapse and its results go unrecorded. Without Redis, the delivery is simply sent.
"""

import contextlib
import os
from collections.abc import Iterable, Sequence

from alerts.policy import PendingDelivery
from alerts.store.deliveries import LEASE, Receipt, Result
from onebeat.errors import Unavailable
from onebeat.redis_client import Command, Redis, Script

_SENT = "sent between "
_GUARD = Script(__file__, "guard")
_UNTIL_RECORDED = 24 * 3600
_AFTER_RECORDED = 15  # For a caller that fell back because it never heard its commit's answer.


class Guard:
    def __init__(self, redis: Redis) -> None:
        self._redis, self._owner = redis, os.urandom(8).hex()

    def take(self, wanted: Sequence[tuple[str, PendingDelivery]]) -> dict[int, Receipt | None]:
        """Lock each delivery. Returns, by id, those that were sent (a receipt) or are being."""
        try:
            refused = self._redis.call(*self._locking(wanted))
        except Unavailable:
            return {}
        pairs = zip(refused[::2], refused[1::2], strict=True)
        return {wanted[at][1].id: _receipt(value) for at, value in pairs}

    def renew(self, held: Sequence[tuple[str, PendingDelivery]]) -> None:
        """Without waiting: a Redis that hangs must not delay the recording of results."""
        self._redis.tell([self._locking(held)])

    def settle(self, results: Iterable[Result], wait: bool) -> None:
        """Leave a receipt for what was sent, and unlock the rest."""
        commands: list[Command] = []
        for result in results:
            keys = [self._key(result.channel, each) for each in result.batch]
            if result.was_sent_elsewhere:
                continue
            if result.receipt:
                receipt = _SENT + " ".join(map(str, result.receipt))
                commands += [("SET", key, receipt, "EX", _UNTIL_RECORDED) for key in keys]
            elif result.failure or not result.retry_in:  # Otherwise it is another's lock.
                commands.append(("DEL", *keys))
        with contextlib.suppress(Unavailable):
            if commands:
                (self._redis.call_all if wait else self._redis.tell)(commands)

    def expire(self, results: Iterable[Result]) -> None:
        """The ledger has these results. Only a forwarded alert may still be in another store."""
        self._redis.tell(
            [
                ("EXPIRE", self._key(result.channel, each), _AFTER_RECORDED)
                for result in results
                for each in result.batch
                if result.receipt and not each.was_forwarded
            ]
        )

    def _locking(self, wanted: Sequence[tuple[str, PendingDelivery]]) -> Command:
        return _GUARD([self._key(*each) for each in wanted], [self._owner, int(LEASE * 1000)])

    def _key(self, channel: str, delivery: PendingDelivery) -> str:
        return self._redis.key(f"delivery:{channel}/{delivery.message.id}")


def _receipt(value: str) -> Receipt | None:
    times = value.removeprefix(_SENT)
    return None if times == value else Receipt(*map(float, times.split()))
