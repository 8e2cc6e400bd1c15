"""Judges the alerts that are resolved or silenced, on top of `alert_checker`'s rules."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from tests.faults import alert_checker
from tests.faults.alert_checker import Verdict, ledger_answered
from tests.faults.history import GRACE, RESOLVE, Copy, FaultLog, Raise, Silence

_SURE = ("accepted", "duplicate")


def check_resolves(calls: Sequence[Raise], copies: Sequence[Copy], log: FaultLog) -> Verdict:
    """Each accepted raise arrives, and the channel's last word on each key is true."""
    # A resolve ends a window, so each raise is judged by itself. The last word judges repeats.
    raises = [call._replace(subject=call.title) for call in calls if call.severity != RESOLVE]
    raises = [each for each in raises if each.status != "duplicate"]
    verdict = alert_checker.check(raises, [c for c in copies if not c.resolved], log, 0)
    verdict.outcomes = Counter(call.status for call in calls)
    resolves = [call for call in calls if call.severity == RESOLVE]
    verdict.refused += [r for r in resolves if r.status == "failed" and ledger_answered(r, log)]
    verdict.untrue = list(_untrue(calls, copies, log))
    return verdict


def _untrue(
    calls: Sequence[Raise], copies: Sequence[Copy], log: FaultLog
) -> Iterator[tuple[Raise, Copy | None]]:
    """A key's state is that of a call after which no sure call began. Silence means not firing."""
    last_words = {copy.subject: copy for copy in sorted(copies, key=lambda copy: copy.arrived)}
    by_subject = defaultdict(list)
    for call in calls:
        by_subject[call.subject].append(call)
    for subject, its_calls in by_subject.items():
        sure = [call for call in its_calls if call.status in _SURE]
        if not sure:
            continue
        latest, word = max(sure, key=lambda call: call.began), last_words.get(subject)
        may_be_last = [call for call in its_calls if _end(call, log) >= latest.began]
        says_firing = word is not None and not word.resolved
        if says_firing not in {call.severity != RESOLVE for call in may_be_last}:
            yield latest, word


def _end(call: Raise, log: FaultLog) -> float:
    """A call that never returned went on until its caller, whom the title names, was killed."""
    if call.status != "unknown":
        return call.ended
    kills = log.kills(call.title.partition("/")[0], call.began - GRACE, float("inf"))
    return min(kills, default=call.ended) + GRACE


def check_silences(
    raises: Sequence[Raise], copies: Sequence[Copy], silences: Sequence[Silence], log: FaultLog
) -> Verdict:
    """A silence holds its own alerts while it stands, and nothing else is held."""
    verdict = alert_checker.check(raises, copies, log, 0)
    by_group = {silence.group: silence for silence in silences}

    def silence_of(raised: Raise) -> Silence | None:
        return by_group.get(raised.subject.partition("/")[0])

    def may_be_held(raised: Raise) -> bool:
        if not (silence := silence_of(raised)) or raised.began > silence.ends + GRACE:
            return False
        # One that was accepted may still have been waiting when its silence came.
        return raised.status != "silenced" or raised.ended >= silence.asked

    def must_be_held(raised: Raise) -> bool:
        if not (silence := silence_of(raised)) or not silence.is_sure:
            return False
        stood = silence.answered + GRACE <= raised.began and raised.ended <= silence.ends - GRACE
        return stood and ledger_answered(raised, log)

    verdict.lost = [raised for raised in verdict.lost if not may_be_held(raised)]
    verdict.unsilenced = [r for r in raises if r.status == "accepted" and must_be_held(r)]
    return verdict
