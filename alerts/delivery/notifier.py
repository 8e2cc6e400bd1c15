"""Wakes a dispatcher for what was just committed: one that stands by, or else this process's own.

A dispatcher that stands by subscribes to a Redis channel, which ends at once if it is killed. It
also renews a sign of life, which lapses if it hangs. The signs are filed under its ledger and
channels, so that a caller never leaves an alert to a process that cannot see it or send it.
"""

import contextlib
import logging
import os
import time
from collections.abc import Sequence

from alerts.delivery import signs
from alerts.delivery.dispatcher import Dispatcher
from onebeat import presence, threads
from onebeat.errors import Unavailable
from onebeat.redis_client import Command, Script, Subscription
from onebeat.runtime import Runtime

log = logging.getLogger(__name__)

_NOTIFY = Script(__file__, "notify")
_STREAM = 0.02  # Alerts that are this close together share a wake-up.
_RENEW_EVERY = 1.0


class Notifier:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._redis = runtime, runtime.redis
        self._address = self._redis.key(f"dispatcher:{os.urandom(8).hex()}")
        self._subscription: Subscription | None = None
        self._stands_by = self._has_compared_ledgers = self._will_confirm = False
        self._heard_until = self._renewed_at = 0.0

    def notify(self, along: Sequence[Command] = ()) -> None:
        """See that what was just committed is delivered. `along` goes in the same round trip."""
        commands = [*along, _NOTIFY([signs.dispatchers(self._runtime)])]
        if (now := time.monotonic()) < self._heard_until and self._redis.up:
            self._redis.tell(commands)  # One was listening just now, so wait for no answer.
            return
        with contextlib.suppress(Unavailable):
            if self._redis.call_all(commands)[-1]:
                self._heard_until = now + _STREAM
                self._confirm_later()
                return
            self._warn_of_another_ledger()
        self._runtime.part(Dispatcher).deliver_before_exit()

    def stand_by(self) -> None:
        """Deliver for other processes, until this one ends."""
        self._stands_by = True
        self._runtime.part(Dispatcher).keep_polling()
        threads.repeat("notifier", self._listen, _STREAM, until=self._runtime.closed)

    def close(self) -> None:
        if self._subscription:
            self._subscription.close()

    def abandon(self) -> None:
        if self._subscription:
            self._subscription.abandon()

    def _listen(self) -> None:
        try:
            self._subscription = self._subscription or self._redis.subscribe(self._address)
            if time.monotonic() - self._renewed_at > _RENEW_EVERY:
                signs.renew(self._runtime, self._address)
                self._renewed_at = time.monotonic()
            if self._subscription.wait(_RENEW_EVERY):
                self._runtime.part(Dispatcher).wake()
        except Unavailable:  # After a failover, the old subscription would hear nothing for ever.
            self.close()
            self._subscription, self._renewed_at = None, 0
            self._runtime.closed.wait(0.25)

    def _confirm_later(self) -> None:
        """The dispatcher that was woken may be frozen. Once its sign has lapsed, notify again."""

        def confirm() -> None:
            while (left := self._heard_until + presence.LAPSE + 1 - time.monotonic()) > 0:
                if self._runtime.closed.wait(left):
                    return
            self.notify()
            self._will_confirm = False

        if not (self._will_confirm or self._stands_by):
            self._will_confirm = True
            threads.spawn("confirm", confirm)

    def _warn_of_another_ledger(self) -> None:
        if not self._has_compared_ledgers:
            self._has_compared_ledgers, ours = True, self._runtime.ledger.known_as
            alive = [each for each in presence.processes(self._runtime) if each.alive]
            if others := [each for each in alive if each.ledger not in (None, ours)]:
                log.warning(
                    "The replica %s uses another ledger, so this process delivers its own alerts; "
                    "give both the same database_url",
                    others[0].replica,
                )
