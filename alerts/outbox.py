"""The transactional outbox: commit to the ledger, or else to the fallback store, then notify."""

import contextlib
import math
import time
from collections.abc import Sequence
from functools import partial

import sqlalchemy as sa

from alerts import maintenance, silences
from alerts.alert import Outcome
from alerts.delivery.fallback import Fallback, confirmations
from alerts.delivery.notifier import Notifier
from alerts.policy import Draft
from alerts.store import admission, resolution, troubles
from alerts.store import silences as stored_silences
from onebeat.errors import Unavailable
from onebeat.runtime import Runtime

LEDGER_DEADLINE = 1.5
_NOTHING = Outcome("duplicate", None, "nothing is firing")
# In a stream of alerts, "there is no silence" is believed this long. The dispatcher looks again.
_UNSILENCED_FOR = 0.02


class Outbox:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._redis, self._ledger = runtime, runtime.redis, runtime.ledger
        self._notifier, self._fallback = runtime.part(Notifier), runtime.part(Fallback)
        self._unsilenced_until = -math.inf

    def accept(self, drafts: Sequence[Draft], owner: str) -> dict[str, Outcome]:
        """The outcome for each key. `owner` may have the lease on its claim."""
        asked_at = self._redis.now()
        try:
            work = partial(admission.accept, drafts=self._muted(drafts))
            verdicts = admission.write(self._ledger, work, LEDGER_DEADLINE)
        except Unavailable:
            return self._fallback.accept(drafts, owner)
        # If Redis misses these, the lease runs out and the ledger answers for the next repeat.
        commands = confirmations(self._redis, drafts, verdicts, owner, asked_at)
        outcomes = {key: verdict.outcome for key, verdict in verdicts.items()}
        if any(outcome.status == "accepted" for outcome in outcomes.values()):
            self._notifier.notify(along=commands)
        elif commands:
            with contextlib.suppress(Unavailable):
                self._redis.call_all(commands)
        return outcomes

    def resolve(self, keys: Sequence[str]) -> list[Outcome]:
        def close(db: sa.Connection) -> dict[str, str]:
            sent = resolution.resolve(db, keys, at, self._runtime.replica)
            resolution.note_resolves(db, dict.fromkeys(keys, at))
            return sent

        try:
            self._fallback.forward()
            at = self._redis.fresh_now()
            sent = self._ledger.write(close, LEDGER_DEADLINE)
        except Unavailable:
            return self._fallback.resolve(keys)
        reopened = 0
        with contextlib.suppress(Unavailable):  # Maintenance frees them later.
            reopened = maintenance.free_claims(self._runtime, self._ledger, keys)
        if sent or reopened:
            self._notifier.notify()
        return [Outcome("accepted", sent[key]) if key in sent else _NOTHING for key in keys]

    def subjectless_keys(self, kind: str) -> list[str]:
        def find(db: sa.Connection) -> list[str]:
            return resolution.firing_keys(db, kind, subjectless=True)

        found = self._fallback.read(find) or []
        with contextlib.suppress(Unavailable):
            found += self._ledger.read(find, LEDGER_DEADLINE)
        return found

    def retry(self, alert_id: str | None = None, channel: str | None = None) -> int:
        """Queue failed deliveries again, and return how many. May raise `Unavailable`."""
        now = self._redis.fresh_now()
        if count := self._ledger.write(lambda db: troubles.retry(db, now, alert_id, channel)):
            self._notifier.notify()
        return count

    def is_safe(self, alert_id: str) -> bool:
        """Whether an alert is in the ledger or delivered, and so outlives this machine."""
        with contextlib.suppress(Unavailable):
            if self._ledger.read(lambda db: admission.known_ids(db, [alert_id]), LEDGER_DEADLINE):
                return True
        is_here = self._fallback.read(lambda db: admission.known_ids(db, [alert_id]))
        return bool(is_here) and not self._fallback.await_delivery([alert_id])

    def _muted(self, drafts: Sequence[Draft]) -> Sequence[Draft]:
        """Matching may be slow, so it is done before the write transaction."""
        if time.monotonic() < self._unsilenced_until:
            return drafts
        now = self._redis.now()
        active = self._ledger.read(lambda db: stored_silences.active(db, now), LEDGER_DEADLINE)
        if not active:
            self._unsilenced_until = time.monotonic() + _UNSILENCED_FOR
            return drafts
        return [each._replace(silence=silences.holding(each.message, active)) for each in drafts]
