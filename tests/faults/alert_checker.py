"""Judges one kind of alert on one channel, by the callers' outcomes, the requests and the faults.

It shares no code with Onebeat, reads neither store, and does not trust the ids in outcomes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.faults.history import GRACE, Copy, FaultLog, Raise

REDIS_OUT, BOTH_STORES, CRASH = "Redis out", "Redis lost with the ledger out", "crash mid-send"

# Redis keeps time in whole milliseconds, and a caller reads its clock a round trip late.
_CLOCK_ERROR = 0.05
# A caller that is told of a failure has lost nothing, so this is no test of speed.
_RECONNECTING = 2.5


class Delivery(NamedTuple):
    raised: Raise
    copy: Copy

    @property
    def deciding(self) -> tuple[float, float]:
        """When it was let through: in the call, if the caller was told so."""
        told = self.raised.status == "accepted"
        return self.raised.began, self.raised.ended if told else self.copy.arrived

    @property
    def opening(self) -> tuple[float, float]:
        """When its window began: for Onebeat in the call, for the recipe in the worker."""
        in_call = self.raised.status in ("accepted", "failed")
        return self.raised.began, self.raised.ended if in_call else self.copy.arrived

    @property
    def sending(self) -> tuple[float, float]:
        """From when its request may have left until its sender should have recorded the answer."""
        return self.copy.arrived - GRACE, self.copy.answered + GRACE


@dataclass
class Verdict:
    outcomes: Counter[str]
    delivered: int
    lost: list[Raise] = field(default_factory=list)
    """Accepted or queued, or held by no silence, and nobody was told."""
    uncovered: list[Raise] = field(default_factory=list)
    """Dropped as a duplicate of something that was never delivered."""
    refused: list[Raise] = field(default_factory=list)
    """Failed although the ledger was there to hold it."""
    uncalled_for: list[Copy] = field(default_factory=list)
    """Never raised, or delivered although its caller was told that it would not be."""
    unexcused: list[tuple[Delivery, Delivery]] = field(default_factory=list)
    untrue: list[tuple[Raise, Copy | None]] = field(default_factory=list)
    """The call that settled a key, and the channel's last word on it, which says otherwise."""
    unsilenced: list[Raise] = field(default_factory=list)
    """Let through although a silence surely stood."""
    excused: Counter[str] = field(default_factory=Counter)

    @property
    def duplicates(self) -> int:
        return len(self.unexcused) + self.excused.total()

    @property
    def violations(self) -> dict[str, list]:
        names = (
            "lost",
            "uncovered",
            "refused",
            "uncalled_for",
            "unexcused",
            "untrue",
            "unsilenced",
        )
        return {name: found for name in names if (found := getattr(self, name))}


def check(raises: Sequence[Raise], copies: Iterable[Copy], log: FaultLog, window: float) -> Verdict:
    by_title = {raised.title: raised for raised in raises}
    copies = sorted(copies, key=lambda copy: copy.arrived)
    verdict = Verdict(Counter(raised.status for raised in raises), len(copies))
    by_subject: dict[str, list[Delivery]] = defaultdict(list)
    for copy in copies:
        raised = by_title.get(copy.title)
        if raised is None or raised.status in ("duplicate", "silenced"):
            verdict.uncalled_for.append(copy)
        else:
            by_subject[raised.subject].append(Delivery(raised, copy))

    merged = _merged(raises, by_subject)
    for raised in raises:
        if raised.status == "failed":
            if ledger_answered(raised, log):
                verdict.refused.append(raised)
        elif (
            raised.status != "unknown"
            and raised not in merged
            and not any(
                _covers(delivery, raised, window) for delivery in by_subject[raised.subject]
            )
        ):
            (verdict.uncovered if raised.status == "duplicate" else verdict.lost).append(raised)

    for deliveries in by_subject.values():
        failed_open = set()
        for first, later in _duplicates(deliveries, log, window):
            excuse = _excuse(first, later, log)
            if excuse == REDIS_OUT and (name := _ledgers_window(first, later, deliveries, log)):
                # While the ledger answers, a window has at most one extra copy.
                excuse = None if name in failed_open else excuse
                failed_open.add(name)
            if excuse:
                verdict.excused[excuse] += 1
            else:
                verdict.unexcused.append((first, later))
    return verdict


def ledger_answered(call: Raise, log: FaultLog) -> bool:
    return not log.ledger_out(call.began - _RECONNECTING, call.ended)


def _merged(raises: Sequence[Raise], by_subject: dict[str, list[Delivery]]) -> set[Raise]:
    """The P0 alerts that went in the count of another's message. A count is used only once."""
    seen = {each.raised for deliveries in by_subject.values() for each in deliveries}
    missing = [r for r in raises if r.severity == "P0" and r not in seen and r.status == "accepted"]
    counted: Counter[str] = Counter()
    merged = set()
    for raised in sorted(missing, key=lambda each: each.began):
        for other, copy in by_subject[raised.subject]:
            if copy.arrived > raised.began and counted[other.title] < copy.times - 1:
                counted[other.title] += 1
                merged.add(raised)
                break
    return merged


def _ledgers_window(
    first: Delivery, later: Delivery, deliveries: list[Delivery], log: FaultLog
) -> tuple[str, str] | None:
    """A name for the window that `later` repeats, if the ledger was there for both.

    A rise in severity since `first` has opened another window.
    """
    if log.ledger_out(*first.deciding) or log.ledger_out(*later.deciding):
        return None
    start, end = first.raised.began, later.deciding[1]
    since = (each for each in deliveries if each.deciding[1] >= start and each.raised.began <= end)
    return first.raised.title, min(each.raised.severity for each in (first, *since))


def _duplicates(
    deliveries: list[Delivery], log: FaultLog, window: float
) -> Iterator[tuple[Delivery, Delivery]]:
    """Each delivery of one subject that is surely a duplicate, after the one that it repeats.

    A repeat does not extend a window, even if it is sent. So a raise is compared only with
    those that surely opened one.
    """
    latest_copy: dict[str, Delivery] = {}
    surely_opened: list[Delivery] = []
    may_have_opened: list[Delivery] = []
    for delivery in sorted(deliveries, key=lambda each: (each.raised.began, each.copy.arrived)):
        first = latest_copy.get(delivery.raised.title) or next(
            (each for each in reversed(surely_opened) if _repeats(each, delivery, window)), None
        )
        latest_copy[delivery.raised.title] = delivery
        if first:
            yield first, delivery
            # Of those sent without the ledger, any may be the first that it hears of.
            if log.ledger_out(*first.deciding):
                may_have_opened.append(delivery)
        else:
            if not any(_may_repeat(each, delivery.raised, window) for each in may_have_opened):
                surely_opened.append(delivery)
            may_have_opened.append(delivery)


def _covers(delivery: Delivery, raised: Raise, window: float) -> bool:
    """Whether `delivery` makes good what the caller of `raised` was told."""
    if raised.status == "accepted" or delivery.raised is raised:
        return delivery.raised is raised
    return _may_repeat(delivery, raised, window)


def _may_repeat(delivery: Delivery, raised: Raise, window: float) -> bool:
    """Whether some order of events puts `raised` in the window of `delivery`."""
    earliest, latest = delivery.opening
    # The recipe decides some time after the call, so it gets credit for any later delivery.
    had_begun = earliest <= raised.ended or raised.status == "queued"
    as_severe = delivery.raised.severity <= raised.severity != "P0"
    return as_severe and had_begun and raised.began <= latest + window + _CLOCK_ERROR


def _repeats(first: Delivery, later: Delivery, window: float) -> bool:
    """Whether no order of events lets the rules send both."""
    if later.raised.severity == "P0" or later.raised.severity < first.raised.severity:
        return False
    if later.raised.severity > first.raised.severity and first.deciding[1] > later.raised.began:
        return False
    return max(first.opening[1], later.opening[1]) < first.raised.began + window - _CLOCK_ERROR


def _excuse(first: Delivery, later: Delivery, log: FaultLog) -> str | None:
    if first.raised is later.raised:
        if log.kills(first.copy.sender, *first.sending):
            return CRASH
        moments, end = (first.deciding, first.sending), later.copy.arrived
    else:
        # An outage excuses only the raise that came second: after one, the ledger must hold.
        overlapping = first.deciding[1] >= later.raised.began
        if log.redis_out(*later.deciding) or (overlapping and log.redis_out(*first.deciding)):
            return REDIS_OUT
        # No crash lets another raise through if the ledger has the first.
        for one in (first, later) if overlapping else (first,):
            if log.ledger_out(*one.deciding) and log.kills(one.copy.sender, *one.sending):
                return CRASH
        moments, end = (first.deciding, later.deciding), max(first.deciding[1], later.deciding[1])
    return BOTH_STORES if log.neither_store_knew(first.raised.began, end, *moments) else None
