"""The second half of admission: make the alert durable, find it a sender, confirm its claim."""

import contextlib
from collections.abc import Sequence

import sqlalchemy as sa

from alerts import records, routes, text
from alerts.admission import LEDGER_DEADLINE
from alerts.alert import P0, Outcome, Raised
from alerts.delivery import spool
from alerts.delivery.wakeup import Waker
from alerts.memory import Memory
from alerts.records import Entry, Verdict
from onebeat.claims import Claims
from onebeat.errors import Unavailable
from onebeat.runtime import Runtime


class Acceptance:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._redis, self._ledger = runtime.redis, runtime.ledger
        self._claims = Claims(runtime.redis, "alert")
        self._memory = runtime.part(Memory)
        self._waker = runtime.part(Waker)

    def accept(self, batch: Sequence[Raised], owner: str) -> dict[str, Outcome]:
        """The outcome for each key. `owner` may have the lease on its claim."""
        now = self._redis.now()
        entries = [self._entry(raised, now) for raised in batch]
        was_up = self._ledger.up
        if was_up:
            self._waker.forewarn(urgent=any(raised.level == P0 for raised in batch))
        try:
            return self.commit(entries, owner)
        except Unavailable:
            from alerts.delivery.direct import Direct

            return self._runtime.part(Direct).deliver(entries, owner, in_doubt=was_up)

    def commit(self, entries: Sequence[Entry], owner: str) -> dict[str, Outcome]:
        """Raises `Unavailable` only if the ledger is."""
        now = self._redis.now()
        if contested := [entry.raised.key for entry in entries if entry.raised.contested]:
            self._record_rivals(contested, now)
        verdicts = self._record(entries, now)
        outcomes = {key: verdict.outcome for key, verdict in verdicts.items()}
        accepted = [e for e in entries if outcomes[e.raised.key].status == "accepted"]
        for entry in accepted:
            self._memory.remember(entry.raised, entry.message.id, entry.message.accepted_at)

        # If Redis misses these, the lease runs out and the ledger answers for the next repeat.
        leased = [entry.raised.key for entry in entries if entry.raised.level != P0]
        holds = [window for key in leased if (window := verdicts[key].window)]
        confirmation = self._claims.confirmation(holds, owner, asked_at=now)
        with contextlib.suppress(Unavailable):
            if accepted:
                self._waker.wake(along=[confirmation])
            else:
                self._redis.call(*confirmation)
            if unopened := [key for key in leased if not verdicts[key].window]:
                self._claims.release(unopened, owner)
        return outcomes

    def _entry(self, raised: Raised, now: float) -> Entry:
        message = text.compose(raised, now)
        channels = routes.channels_for(message, self._runtime.settings, raised.avoid)
        # A P0 is due by anyone's clock.
        return Entry(
            raised,
            message,
            channels,
            self._runtime.replica,
            due_at=0 if raised.level == P0 else now,
        )

    def _record(self, entries: Sequence[Entry], now: float) -> dict[str, Verdict]:
        def work(db: sa.Connection) -> dict[str, Verdict]:
            return records.record(db, entries, now)

        try:
            return self._ledger.write(work, LEDGER_DEADLINE)
        except sa.exc.IntegrityError:  # Another replica has just recorded the same event.
            return self._ledger.write(work, LEDGER_DEADLINE)

    def _record_rivals(self, keys: Sequence[str], now: float) -> None:
        """What others began to send while the ledger was down comes first."""
        try:
            rivals = spool.being_sent(self._runtime, keys)
        except Unavailable:
            return
        if rivals:
            self._record(rivals, now)
