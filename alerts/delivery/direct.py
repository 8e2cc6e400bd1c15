"""Delivery while the ledger is down: straight from memory, until the ledger can take over."""

import contextlib
import json
import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import partial

from alerts.acceptance import Acceptance
from alerts.admission import BATCH
from alerts.alert import P0, Outcome
from alerts.channels import ChannelError
from alerts.delivery import receipts, spool
from alerts.delivery.exit_hold import ExitHold
from alerts.delivery.lanes import LEASE, START_WITHIN, Lanes, Send, backoff
from alerts.memory import Memory
from alerts.records import RETRY_FOR, Draft
from onebeat.claims import MINE, Claims, Hold
from onebeat.errors import Unavailable
from onebeat.runtime import Runtime
from onebeat.threads import spawn

log = logging.getLogger(__name__)

CAPACITY = 50_000
_CALLER_WAITS = 0.8
_TICK = 0.05
# The write that just failed may have gone through. A ledger that is back by then settles it.
_DOUBT = 0.3


@dataclass(eq=False)
class _Parcel:
    draft: Draft
    owner: str
    due: dict[str, float]  # When to try each channel that is neither done nor being tried.
    sending: int = 0
    failures: int = 0
    error: str = "no channel has taken it yet"
    outcome: Outcome | None = None
    decided: threading.Event = field(default_factory=threading.Event)

    def decide(self, outcome: Outcome) -> None:
        self.outcome = self.outcome or outcome
        self.decided.set()


class Direct:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._claims = Claims(runtime.redis, "alert")
        self._lanes, self._memory = runtime.part(Lanes), runtime.part(Memory)
        self._parcels: dict[_Parcel, None] = {}
        self._latest: dict[str, _Parcel] = {}
        self._results: deque[tuple[_Parcel, str, bool, ChannelError | None]] = deque()
        self._lock = threading.Lock()
        self._bell = threading.Event()
        self._exit = ExitHold(lambda _: any(p.due or p.sending for p in self._waiting()))
        spawn("direct", self._run)

    def deliver(self, drafts: Sequence[Draft], owner: str, in_doubt: bool) -> dict[str, Outcome]:
        """Send `drafts`, and wait a moment for the channels. What fails is still tried."""
        due_at = time.monotonic() + _DOUBT * in_doubt
        parcels = [self._add(draft, owner, due_at) for draft in drafts]
        self._bell.set()
        self._exit.hold()
        deadline, outcomes = time.monotonic() + _CALLER_WAITS, {}
        for draft, parcel in zip(drafts, parcels, strict=True):
            parcel.decided.wait(deadline - time.monotonic())
            outcome = parcel.outcome or _failed(parcel, "it is still being tried")
            if outcome.status == "accepted" and parcel.draft is not draft:
                outcome = Outcome("duplicate", outcome.id)
            outcomes[draft.raised.key] = outcome
        return outcomes

    def close(self) -> None:
        for parcel in self._waiting():
            if parcel.due or parcel.sending:
                _failed(parcel, "this process is ending")

    def _waiting(self) -> list[_Parcel]:
        with self._lock:
            return list(self._parcels)

    def _add(self, draft: Draft, owner: str, due_at: float) -> _Parcel:
        raised = draft.raised
        parcel = _Parcel(draft, owner, dict.fromkeys(draft.channels, due_at))
        remembered = raised.reason == "redis_down" and self._memory.holder(
            raised, draft.message.accepted_at
        )
        raised.reason = "ledger_down"
        # Should the write that timed out have gone through, the id keeps this from being another.
        raised.alert = raised.alert._replace(id=draft.message.id)
        with self._lock:
            earlier = self._latest.get(raised.key)
            if remembered:
                parcel.decide(Outcome("duplicate", remembered))
            elif (
                earlier and not earlier.outcome and earlier.draft.raised.level >= raised.level != P0
            ):
                return earlier
            elif len(self._parcels) >= CAPACITY and raised.level != P0:
                parcel.decide(_failed(parcel, f"{CAPACITY} others are waiting"))
            else:
                self._parcels[parcel], self._latest[raised.key] = None, parcel
        return parcel

    def _drop(self, parcel: _Parcel) -> None:
        with self._lock:
            del self._parcels[parcel]
            if self._latest.get(parcel.draft.raised.key) is parcel:
                del self._latest[parcel.draft.raised.key]

    def _run(self) -> None:
        while not self._runtime.closed.is_set():
            self._bell.wait(_TICK if self._parcels else None)
            self._bell.clear()
            try:
                while self._results:
                    self._note(*self._results.popleft())
                with contextlib.suppress(Unavailable):
                    self._hand_over()
                self._send_due()
            except Exception:
                log.exception("Delivery without the ledger failed")

    def _hand_over(self) -> None:
        """Give the ledger, if it is back, every parcel that no channel is looking at."""
        idle = [p for p in self._waiting() if not p.sending] if self._runtime.ledger.up else []
        for owner, parcels in _by_owner(idle):
            outcomes = self._runtime.part(Acceptance).commit([p.draft for p in parcels], owner)
            for parcel in parcels:
                outcome = outcomes[parcel.draft.raised.key]
                is_held = outcome.status == "duplicate"
                parcel.decide(_held_by(outcome.id, parcel) if is_held else outcome)
                self._drop(parcel)

    def _send_due(self) -> None:
        now = time.monotonic()
        due = [p for p in self._waiting() if min(p.due.values(), default=now) < now]
        due.sort(key=lambda parcel: -parcel.draft.raised.level)
        for owner, parcels in _by_owner(due[:BATCH]):
            for parcel in self._cleared(parcels, owner):
                for channel in [name for name, at in parcel.due.items() if at < now]:
                    del parcel.due[channel]
                    parcel.sending += 1
                    report = partial(self._report, parcel, channel)
                    lane = self._lanes[channel, parcel.draft.raised.level == P0]
                    lane.put(Send([parcel.draft.message], time.monotonic() + START_WITHIN, report))

    def _cleared(self, parcels: list[_Parcel], owner: str) -> list[_Parcel]:
        """Those that may be sent. One that is leased to another waits to see what becomes of it."""
        asking = [p for p in parcels if p.draft.raised.level != P0 and not p.draft.delivered]
        wanted = [(p.draft.raised.key, p.draft.raised.level, 1) for p in asking]
        try:
            for parcel, answer in zip(asking, self._claims.take(wanted, owner, LEASE), strict=True):
                parcel.draft.raised.contested = answer != MINE
                if answer == MINE:
                    spool.note_sending(self._runtime, parcel.draft)
                elif isinstance(answer, str) and not parcel.sending:
                    parcel.decide(_held_by(answer, parcel))
                    self._drop(parcel)
        except Unavailable:
            return [parcel for parcel in parcels if parcel in self._parcels]
        return [p for p in parcels if p.draft.delivered or not p.draft.raised.contested]

    def _report(
        self, parcel: _Parcel, channel: str, tried: bool, error: ChannelError | None
    ) -> None:
        self._results.append((parcel, channel, tried, error))
        self._bell.set()

    def _note(self, parcel: _Parcel, channel: str, tried: bool, error: ChannelError | None) -> None:
        draft, now = parcel.draft, self._runtime.redis.now()
        if not tried:
            parcel.due[channel] = time.monotonic() + 1
        elif not error:
            draft.delivered[channel] = now
            self._confirm(parcel, channel)
        else:
            parcel.failures += 1
            parcel.error = f"{channel}: {error}"
            if error.final or now > draft.message.accepted_at + RETRY_FOR:
                outcome = _failed(parcel, "the ledger will report it")
                if parcel.sending == 1 and not parcel.due:
                    parcel.decide(outcome)
            else:
                wait = backoff(error, parcel.failures, draft.raised.level == P0)
                parcel.due[channel] = time.monotonic() + wait
        parcel.sending -= 1

    def _confirm(self, parcel: _Parcel, channel: str) -> None:
        """A channel has it. It is accepted once all have, or Redis holds it for the rest."""
        draft, redis = parcel.draft, self._runtime.redis
        raised, message = draft.raised, draft.message
        self._memory.remember(raised, message.id, message.accepted_at)
        safe = len(draft.delivered) == len(draft.channels)
        with contextlib.suppress(Unavailable):
            spool.keep_alert(self._runtime, draft)
            safe = True
            receipts.leave(redis, [(message.id, channel)])
            hold = Hold(raised.key, raised.level, message.id, message.accepted_at + raised.window)
            self._claims.confirm([hold], parcel.owner)
        if safe:
            parcel.decide(Outcome("accepted", message.id, "sent without the ledger"))


def _by_owner(parcels: Sequence[_Parcel]) -> list[tuple[str, list[_Parcel]]]:
    """The batches in which the parcels came, whose keys all differ."""
    batches: dict[str, list[_Parcel]] = {}
    for parcel in parcels:
        batches.setdefault(parcel.owner, []).append(parcel)
    return list(batches.items())


def _held_by(holder: str | None, parcel: _Parcel) -> Outcome:
    """The holder may be the parcel itself, if it reached the ledger by another way."""
    return Outcome("accepted" if holder == parcel.draft.message.id else "duplicate", holder)


def _failed(parcel: _Parcel, prospect: str) -> Outcome:
    reason = f"the ledger is down, and {parcel.error}; {prospect}"
    log.error("Alert not delivered (%s): %s", reason, json.dumps(asdict(parcel.draft.message)))
    return Outcome("failed", parcel.draft.message.id, reason)
