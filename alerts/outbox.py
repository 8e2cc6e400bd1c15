"""The transactional outbox: commit to the ledger, or else to the fallback store, then notify."""

import contextlib
import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import sqlalchemy as sa

from alerts import channels, claims, silences
from alerts.alert import Outcome
from alerts.delivery.fallback import Fallback
from alerts.delivery.notifier import Notifier
from alerts.group_commit import Call, GroupCommit
from alerts.incidents import Source
from alerts.memory import Memory
from alerts.policy import Draft
from alerts.store import acknowledgement, admission, heartbeats, resolution, sources, troubles
from alerts.store import silences as stored_silences
from alerts.verdicts import confirmations, worth_remembering
from onebeat.errors import Unavailable
from onebeat.ledger import SHORT_DEADLINE
from onebeat.runtime import Runtime

_NOTHING = Outcome("duplicate", None, "nothing is firing")
# In a stream of alerts, "there is no silence" is believed this long. The dispatcher looks again.
_UNSILENCED_FOR = 0.02


class Outbox:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._redis, self._ledger = runtime, runtime.redis, runtime.ledger
        self._notifier, self._fallback = runtime.part(Notifier), runtime.part(Fallback)
        self._memory = runtime.part(Memory)
        self._group_commit = GroupCommit(self._commit)
        self._unsilenced_until = -math.inf

    def accept(self, drafts: Sequence[Draft], owner: str) -> dict[str, Outcome]:
        """The outcome for each key. `owner` may have the lease on its claim."""
        with contextlib.suppress(Unavailable):
            if outcomes := self._group_commit.submit(Call(drafts, owner)):
                return {draft.key: outcomes[draft.key] for draft in drafts}
        return self._fallback.accept(drafts, owner)

    def resolve(self, keys: Sequence[str], note: str = "") -> list[Outcome]:
        def close(db: sa.Connection, at: float) -> dict[str, str | None]:
            resolution.note_resolves(db, dict.fromkeys(keys, at))
            sent = resolution.resolve(db, keys, at, self._runtime.replica, note=note)
            return dict.fromkeys(heartbeats.forget(db, keys)) | sent

        try:
            return self._close(keys, close)
        except Unavailable:
            return self._fallback.resolve(keys)

    def recover(self, ended: Mapping[str, float]) -> list[Outcome]:
        """Resolve keys that their source says ended at these times. May raise `Unavailable`."""
        flap_window, replica = self._runtime.settings.flap_window, self._runtime.replica
        return self._close(
            list(ended), lambda db, at: sources.recover(db, ended, flap_window, at, replica)
        )

    def observe(self, firing: Mapping[str, Source]) -> None:
        """Note that these keys still fire. May raise `Unavailable`."""
        now = self._redis.now()
        self._ledger.write(lambda db: sources.observe(db, firing, now), SHORT_DEADLINE)

    def clear(self, keys: Sequence[str]) -> None:
        """Close these incidents, and send nothing. May raise `Unavailable`."""
        now = self._redis.now()
        self._ledger.write(lambda db: sources.clear(db, keys, now), SHORT_DEADLINE)

    def end_windows(self, keys: Sequence[str]) -> None:
        """Let the next alert of each key through. May raise `Unavailable`."""
        now = self._redis.now()
        self._ledger.write(lambda db: resolution.end_windows(db, keys, now), SHORT_DEADLINE)
        claims.free(self._runtime, self._ledger, keys)

    def acknowledge(self, keys: Sequence[str], by: str) -> list[Outcome]:
        loaded = channels.load(self._runtime.settings.channels)
        takers = [name for name, channel in loaded.items() if channel.takes("acknowledged")]
        try:
            self._fallback.forward(SHORT_DEADLINE)
            facts = keys, by, takers, self._redis.fresh_now(), self._runtime.replica
            outcomes = self._ledger.write(lambda db: acknowledgement.acknowledge(db, *facts))
        except Unavailable as error:
            return [Outcome("failed", None, str(error))] * len(keys)
        if any(outcome.status == "accepted" for outcome in outcomes.values()):
            self._notifier.notify()
        return [outcomes[key] for key in keys]

    def subjectless_keys(self, kind: str) -> list[str]:
        def find(db: sa.Connection) -> list[str]:
            return resolution.firing_keys(db, kind, subjectless=True)

        found = self._fallback.read(find) or []
        with contextlib.suppress(Unavailable):
            found += self._ledger.read(find, SHORT_DEADLINE)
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
            if self._ledger.read(lambda db: admission.known_ids(db, [alert_id]), SHORT_DEADLINE):
                return True
        is_here = self._fallback.read(lambda db: admission.known_ids(db, [alert_id]))
        return bool(is_here) and not self._fallback.await_delivery([alert_id])

    def _commit(self, calls: Sequence[Call]) -> dict[str, Outcome]:
        asked_at, drafts = self._redis.now(), [draft for call in calls for draft in call.drafts]
        work = partial(admission.accept, drafts=self._muted(drafts))
        verdicts = admission.write(self._ledger, work, SHORT_DEADLINE)
        self._memory.remember(worth_remembering(drafts, verdicts), asked_at)
        # If Redis misses these, the lease runs out and the ledger answers for the next repeat.
        commands = [
            command
            for call in calls
            for command in confirmations(self._redis, call.drafts, verdicts, call.owner, asked_at)
        ]
        outcomes = {key: verdict.outcome for key, verdict in verdicts.items()}
        if any(outcome.status == "accepted" for outcome in outcomes.values()):
            self._notifier.notify(along=commands)
        elif commands:
            with contextlib.suppress(Unavailable):
                self._redis.call_all(commands)
        return outcomes

    def _close(
        self, keys: Sequence[str], work: Callable[[sa.Connection, float], Mapping[str, str | None]]
    ) -> list[Outcome]:
        """In the ledger first, and then in Redis."""
        self._memory.forget(keys)
        self._fallback.forward(SHORT_DEADLINE)
        at, reopened = self._redis.fresh_now(), 0
        closed = self._ledger.write(lambda db: work(db, at), SHORT_DEADLINE)
        with contextlib.suppress(Unavailable):  # Maintenance frees them later.
            reopened = claims.free(self._runtime, self._ledger, keys)
        if closed or reopened:
            self._notifier.notify()
        return [Outcome("accepted", closed[key]) if key in closed else _NOTHING for key in keys]

    def _muted(self, drafts: Sequence[Draft]) -> Sequence[Draft]:
        """Matching may be slow, so it is done before the write transaction."""
        if time.monotonic() < self._unsilenced_until:
            return drafts
        now = self._redis.now()
        active = self._ledger.read(lambda db: stored_silences.active(db, now), SHORT_DEADLINE)
        if not active:
            self._unsilenced_until = time.monotonic() + _UNSILENCED_FOR
            return drafts
        # A Prometheus alert still opens its incident, which can then inhibit others, end, or be
        # sent as the silence ends. The dispatcher holds its deliveries.
        return [
            each
            if each.source and each.source.sends_once
            else each._replace(silence=silences.holding(each.message, active))
            for each in drafts
        ]
