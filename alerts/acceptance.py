"""The second half of admission: make the alert durable, find it a sender, confirm its claim."""

import contextlib
from collections.abc import Sequence

import sqlalchemy as sa

from alerts import records, routes, text
from alerts.admission import LEDGER_DEADLINE
from alerts.alert import P0, Outcome, Raised
from alerts.delivery import spool
from alerts.delivery.wakeup import Dispatcher
from alerts.memory import Memory
from alerts.records import Draft, Verdict
from onebeat.claims import Claims
from onebeat.errors import Unavailable
from onebeat.runtime import Runtime


class Acceptance:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._redis, self._ledger = runtime.redis, runtime.ledger
        self._claims = Claims(runtime.redis, "alert")
        self._memory = runtime.part(Memory)
        self._dispatcher = runtime.part(Dispatcher)

    def accept(self, batch: Sequence[Raised], owner: str) -> dict[str, Outcome]:
        """The outcome for each key. `owner` may have the lease on its claim."""
        now = self._redis.now()
        drafts = [self._draft(raised, now) for raised in batch]
        was_up = self._ledger.up
        if was_up:
            self._dispatcher.forewarn(urgent=any(raised.level == P0 for raised in batch))
        try:
            return self.commit(drafts, owner)
        except Unavailable:
            from alerts.delivery.direct import Direct

            return self._runtime.part(Direct).deliver(drafts, owner, in_doubt=was_up)

    def commit(self, drafts: Sequence[Draft], owner: str) -> dict[str, Outcome]:
        """Raises `Unavailable` only if the ledger is."""
        now = self._redis.now()
        if contested := [draft.raised.key for draft in drafts if draft.raised.contested]:
            self._record_rivals(contested, now)
        verdicts = self._record(drafts, now)
        outcomes = {key: verdict.outcome for key, verdict in verdicts.items()}
        accepted = [d for d in drafts if outcomes[d.raised.key].status == "accepted"]
        for draft in accepted:
            self._memory.remember(draft.raised, draft.message.id, draft.message.accepted_at)

        # If Redis misses these, the lease runs out and the ledger answers for the next repeat.
        leased = [draft.raised.key for draft in drafts if draft.raised.level != P0]
        holds = [window for key in leased if (window := verdicts[key].window)]
        confirmation = self._claims.confirmation(holds, owner, asked_at=now)
        with contextlib.suppress(Unavailable):
            if accepted:
                self._dispatcher.wake(along=[confirmation])
            else:
                self._redis.call(*confirmation)
            if unopened := [key for key in leased if not verdicts[key].window]:
                self._claims.release(unopened, owner)
        return outcomes

    def _draft(self, raised: Raised, now: float) -> Draft:
        message = text.compose(raised, now)
        channels = routes.channels_for(message, self._runtime.settings, raised.avoid)
        # A P0 is due by anyone's clock.
        return Draft(
            raised,
            message,
            channels,
            self._runtime.replica,
            due_at=0 if raised.level == P0 else now,
        )

    def _record(self, drafts: Sequence[Draft], now: float) -> dict[str, Verdict]:
        def work(db: sa.Connection) -> dict[str, Verdict]:
            return records.record(db, drafts, now)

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
