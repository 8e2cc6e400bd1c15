"""The way of an alert, until it is safe. `Pipeline._decide` is the whole of it."""

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from alerts import policy, reentry, repeats, text
from alerts.alert import P0, Alert, Outcome, Raised, identify, key_of, kinds_in
from alerts.incidents import Source
from alerts.memory import Memory
from alerts.policy import Claim
from alerts.rounds import rounds
from onebeat import runtime
from onebeat.batches import batched
from onebeat.claims import MINE, Claims
from onebeat.errors import SettingsError, Unavailable, describe

if TYPE_CHECKING:
    from alerts.outbox import Outbox

SourceOf = Callable[[str], Source | None]

BATCH = 500
_WAIT_FOR_HOLDER = 2.0


def admit(
    alerts: Iterable[Alert], standing: bool = False, source_of: SourceOf | None = None
) -> list[Outcome]:
    """Decide each alert, and see to the delivery of those that pass.

    A `standing` alert is a condition that its source finds again on every run. With Redis away
    it goes only if the ledger has no open window for it, or one outage would repeat them all.
    `source_of` gives the source of each key, which will say when its incident is over.
    """
    if reentry.inside.get():
        return [reentry.REFUSED for _ in alerts]
    return runtime.current().part(Pipeline).admit(alerts, standing, source_of)


def resolve(kind: str, subject: object, note: str = "") -> Outcome:
    return _most_telling(resolve_keys(_keys(kind, subject), note))


def acknowledge(kind: str, subject: object, by: str) -> Outcome:
    return _most_telling(acknowledge_keys(_keys(kind, subject), by))


def resolve_keys(keys: Iterable[str], note: str = "") -> list[Outcome]:
    """Resolve each key. Takes bounded time for each batch, and raises only for bad settings."""
    return [each for batch in batched(keys, BATCH) for each in outbox().resolve(batch, note)]


def acknowledge_keys(keys: Iterable[str], by: str) -> list[Outcome]:
    by = text.fit(" ".join(str(by).split()), text.LABEL_NAME) or "someone"
    return [each for batch in batched(keys, BATCH) for each in outbox().acknowledge(batch, by)]


def outbox() -> "Outbox":
    return runtime.current().part(_load_outbox)


def firing_keys(kind: str, subjectless: bool = False) -> list[str]:
    """The keys of a kind that were raised and not resolved since. May raise `Unavailable`."""
    from alerts.store import resolution

    return runtime.current().ledger.read(lambda db: resolution.firing_keys(db, kind, subjectless))


class Pipeline:
    def __init__(self, runtime: runtime.Runtime) -> None:
        from alerts import channels

        if not channels.load(runtime.settings.channels):
            raise SettingsError('channels: none is set; add [channels.NAME] with type = "console"')
        self._runtime, self._redis = runtime, runtime.redis
        self._kinds = kinds_in(runtime.settings)
        self._claims, self._tally = Claims(self._redis, "alert"), repeats.tally(self._redis)
        self._memory = runtime.part(Memory)
        self._owners = map(f"{os.urandom(8).hex()}{{}}".format, itertools.count())
        self._take: Callable[..., list[str | int]] = self._first_take

    def admit(
        self, alerts: Iterable[Alert], standing: bool, source_of: SourceOf | None
    ) -> list[Outcome]:
        outcomes: list[Outcome] = []
        batch: list[Raised] = []
        mistake: Exception | None = None
        try:
            for position, alert in enumerate(alerts):
                try:
                    batch.append(identify(alert, self._kinds))
                except Exception as error:
                    mistake = mistake or _located(error, alert, position)
                if len(batch) == BATCH:
                    full, batch = batch, []
                    outcomes += self._decide_in_rounds(full, standing, source_of)
        finally:  # A source that fails half way has still raised these.
            outcomes += self._decide_in_rounds(batch, standing, source_of)
        if mistake:
            raise mistake
        return outcomes

    def _decide(
        self, batch: Sequence[Raised], standing: bool, source_of: SourceOf | None
    ) -> list[Outcome]:
        """Claim, route, store and notify, for alerts whose keys all differ."""
        owner, waiting, outcomes = next(self._owners), batch, dict[str, Outcome]()
        give_up_at, pause = time.monotonic() + _WAIT_FOR_HOLDER, 0.001
        while True:
            duplicates, passed, waiting = self._claim(waiting, owner, standing)
            outcomes |= duplicates
            # Another's lease proves nothing, since its holder may have died. But if it has not,
            # it is about to settle the key, perhaps in a store that this process cannot see.
            if waiting and time.monotonic() > give_up_at:
                passed, waiting = [*passed, *((raised, Claim.UNDECIDED) for raised in waiting)], []
            if passed:
                settings, replica, now = (
                    self._runtime.settings,
                    self._runtime.replica,
                    self._redis.now(),
                )
                drafts = [policy.draft(*each, settings, replica, now) for each in passed]
                if standing:
                    drafts = [
                        each._replace(is_standing=True, source=source_of and source_of(each.key))
                        for each in drafts
                    ]
                outcomes |= self._runtime.part(_load_outbox).accept(drafts, owner)
            if not waiting:
                return [outcomes[raised.key] for raised in batch]
            time.sleep(pause := min(pause * 2, 0.05))

    def _claim(
        self, batch: Sequence[Raised], owner: str, standing: bool
    ) -> tuple[dict[str, Outcome], list[tuple[Raised, Claim]], list[Raised]]:
        """The proven duplicates, those that go on to the store, and those leased to another."""
        duplicates, passed, contested, asking, wanted = {}, [], [], [], []
        for raised in batch:
            if raised.level == P0:
                passed.append((raised, Claim.UNDECIDED))
            else:
                asking.append(raised)
                wanted.append((raised.key, raised.level, raised.times))
        try:
            answers = self._take(wanted, owner, policy.CLAIM_LEASE, self._tally) if wanted else []
        except Unavailable:
            now, asks_ledger = self._redis.now(), standing or not self._redis.configured
            for raised in asking:
                is_known = asks_ledger or self._memory.holding(raised.key, raised.level, now)
                passed.append((raised, Claim.UNDECIDED if is_known else Claim.UNANSWERED))
            return {}, passed, []
        for raised, answer in zip(asking, answers, strict=True):
            if isinstance(answer, str):
                duplicates[raised.key] = Outcome("duplicate", answer)
            elif answer == MINE:
                passed.append((raised, Claim.GRANTED))
            else:
                contested.append(raised)
        return duplicates, passed, contested

    def _decide_in_rounds(
        self, batch: list[Raised], standing: bool, source_of: SourceOf | None
    ) -> list[Outcome]:
        """`_decide`, with the plain repeats within `batch` counted and not asked about."""
        outside = reentry.inside.set(True)
        try:
            if len(batch) < 2 or len({raised.key for raised in batch}) == len(batch):
                return self._decide(batch, standing, source_of)
            outcomes: dict[Raised, Outcome] = {}
            for runs in rounds(batch, _is_plain_repeat):
                for run in runs:
                    run[0].times = len(run)
                decided = self._decide([run[0] for run in runs], standing, source_of)
                for run, outcome in zip(runs, decided, strict=True):
                    is_new = outcome.status == "accepted"
                    again = Outcome("duplicate", outcome.id) if is_new else outcome
                    outcomes |= dict.fromkeys(run, again) | {run[0]: outcome}
            return [outcomes[raised] for raised in batch]
        finally:
            reentry.inside.reset(outside)

    def _first_take(self, *request: Any) -> list[str | int]:
        """If Redis hangs, the ledger is needed next, and it is slow to load: do so meanwhile."""
        self._take = self._claims.take
        head_start = threading.Timer(0.1, self._open_ledger)
        head_start.daemon = True
        head_start.start()
        try:
            return self._take(*request)
        finally:
            head_start.cancel()

    def _open_ledger(self) -> None:
        reentry.inside.set(True)
        with contextlib.suppress(SettingsError, Unavailable):  # The caller meets the same next.
            self._runtime.part(_load_outbox)
            self._runtime.ledger.migrate()


def _keys(kind: str, subject: object) -> list[str]:
    """With no subject, the keys of every alert of the kind that has none."""
    key = key_of(kind, subject)
    return sorted({key, *outbox().subjectless_keys(kind)}) if key == key_of(kind) else [key]


def _most_telling(outcomes: Sequence[Outcome]) -> Outcome:
    return next((each for each in outcomes if each.status != "duplicate"), outcomes[-1])


def _load_outbox(current: runtime.Runtime) -> "Outbox":
    from alerts.outbox import Outbox  # Slow to import, and a repeat needs no SQL.

    return current.part(Outbox)


def _is_plain_repeat(raised: Raised, first: Raised) -> bool:
    """Whether every rule, silences included, must treat the two alike."""
    return (
        raised.level == first.level != P0
        and raised.alert.labels == first.alert.labels
        and raised.alert.id == first.alert.id
    )


def _located(error: Exception, alert: object, position: int) -> Exception:
    if not isinstance(alert, Alert):
        error = TypeError(f"expected an alerts.Alert, not {type(alert).__name__}")
    elif type(error) not in (TypeError, ValueError):
        error = ValueError(f"its text cannot be read: {describe(error)}")
    return type(error)(f"alert {position}: {error}") if position else error
