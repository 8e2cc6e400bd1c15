"""The way of an alert, up to the moment at which it is safe: `Admission.decide` is the whole."""

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from alerts import repeats
from alerts.alert import BUILT_IN_KINDS, P0, Alert, Outcome, Raised, identify
from alerts.memory import Memory
from alerts.rounds import rounds
from onebeat import runtime
from onebeat.claims import THEIRS, Claims
from onebeat.errors import SettingsError, Unavailable
from onebeat.severities import LEVELS

if TYPE_CHECKING:
    from alerts.acceptance import Acceptance

BATCH = 500
LEDGER_DEADLINE = 1.5
# Long enough for a lease's holder to give up on the ledger and say that it is sending without it.
_PATIENCE = LEDGER_DEADLINE + 0.5
_LEASE = 5.0


def admit(alerts: Iterable[Alert], standing: bool = False) -> list[Outcome]:
    """Decide each alert, and see to the delivery of those that pass.

    A `standing` alert is a condition that its source finds again on every run. With Redis away
    it goes only if the ledger has no open window for it, or one outage would repeat them all.
    """
    return runtime.current().part(Admission).admit(alerts, standing)


class Admission:
    def __init__(self, runtime: runtime.Runtime) -> None:
        from alerts import channels

        settings = runtime.settings
        if not channels.load(settings.channels):
            raise SettingsError('channels: none is set; add [channels.NAME] with type = "console"')
        self._runtime = runtime
        self._kinds = dict(BUILT_IN_KINDS)
        for name, kind in settings.kinds.items():
            usual = identify(Alert(name), BUILT_IN_KINDS)
            level = LEVELS[kind.severity] if kind.severity else usual.level
            self._kinds[name] = level, kind.window or usual.window
        self._claims = Claims(runtime.redis, "alert")
        self._tally = repeats.tally(runtime.redis)
        self._memory = runtime.part(Memory)
        self._owners = map(f"{os.urandom(8).hex()}{{}}".format, itertools.count())
        self._take: Callable[..., list[str | int]] = self._first_take

    def admit(self, alerts: Iterable[Alert], standing: bool) -> list[Outcome]:
        outcomes: list[Outcome] = []
        batch: list[Raised] = []
        mistake: Exception | None = None
        try:
            for position, alert in enumerate(alerts):
                try:
                    batch.append(identify(alert, self._kinds))
                except (TypeError, ValueError) as error:
                    mistake = mistake or _located(error, alert, position)
                if len(batch) == BATCH:
                    full, batch = batch, []
                    outcomes += self._merged(full, standing)
        finally:  # A source that fails half way has still raised these.
            outcomes += self._merged(batch, standing)
        if mistake:
            raise mistake
        return outcomes

    def decide(self, batch: Sequence[Raised], standing: bool = False) -> list[Outcome]:
        """The outcomes of alerts whose keys all differ."""
        owner, waiting = next(self._owners), batch
        outcomes: dict[str, Outcome] = {}
        patient_until, pause = time.monotonic() + _PATIENCE, 0.001
        while True:
            outcomes |= self._ask_redis(waiting, owner, standing)
            if len(outcomes) == len(batch):
                break
            # Another's lease proves nothing, but its holder is about to settle the key, through
            # the ledger or around it. Only if it has not done so in time does the ledger decide.
            patient = time.monotonic() < patient_until and self._runtime.ledger.up
            rest = [raised for raised in waiting if raised.key not in outcomes]
            waiting = [raised for raised in rest if raised.contested and patient]
            if passed := [raised for raised in rest if not (raised.contested and patient)]:
                outcomes |= self._acceptance().accept(passed, owner)
            if not waiting:
                break
            time.sleep(pause := min(pause * 2, 0.05))
        return [outcomes[raised.key] for raised in batch]

    def _ask_redis(self, batch: Sequence[Raised], owner: str, standing: bool) -> dict[str, Outcome]:
        """The proven duplicates. Of the rest, marks those that the ledger may not turn away."""
        asking, wanted = [], []
        for raised in batch:
            if raised.level == P0:
                raised.reason, raised.forced = "p0", True
            else:
                asking.append(raised)
                wanted.append((raised.key, raised.level, raised.times))
        try:
            answers = self._take(wanted, owner, _LEASE, self._tally) if wanted else []
        except Unavailable:
            now = self._runtime.redis.now()
            for raised in asking:
                raised.reason, raised.contested = "redis_down", False
                raised.forced = not (standing or self._memory.holder(raised, now))
            return {}
        duplicates = {}
        for raised, answer in zip(asking, answers, strict=True):
            if isinstance(answer, str):
                duplicates[raised.key] = Outcome("duplicate", answer)
            else:
                raised.contested = answer == THEIRS
        return duplicates

    def _merged(self, batch: list[Raised], standing: bool) -> list[Outcome]:
        """`decide`, with the plain repeats within `batch` counted and not asked about."""
        if len(batch) < 2 or len({raised.key for raised in batch}) == len(batch):
            return self.decide(batch, standing)
        outcomes: dict[Raised, Outcome] = {}
        for runs in rounds(batch, _is_plain_repeat):
            for run in runs:
                run[0].times = len(run)
            decided = self.decide([run[0] for run in runs], standing)
            for run, outcome in zip(runs, decided, strict=True):
                is_new = outcome.status == "accepted"
                again = Outcome("duplicate", outcome.id) if is_new else outcome
                outcomes |= dict.fromkeys(run, again) | {run[0]: outcome}
        return [outcomes[raised] for raised in batch]

    def _acceptance(self) -> "Acceptance":
        """Imported late: a repeat needs no SQL."""
        from alerts.acceptance import Acceptance

        return self._runtime.part(Acceptance)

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
        with contextlib.suppress(SettingsError, Unavailable):  # The caller meets the same next.
            self._acceptance()
            self._runtime.ledger.migrate()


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
    return type(error)(f"alert {position}: {error}") if position else error
