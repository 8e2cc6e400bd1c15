"""Judges the alerts that are resolved, silenced or escalated, on top of `alert_checker`'s rules."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from math import inf

from tests.faults import alert_checker
from tests.faults.alert_checker import Verdict, ledger_answered
from tests.faults.history import ACK, GRACE, RESOLVE, Copy, FaultLog, Raise, Silence

_SURE = ("accepted", "duplicate")


def check_resolves(calls: Sequence[Raise], copies: Sequence[Copy], log: FaultLog) -> Verdict:
    """Each accepted raise arrives, and the channel's last word on each key is true."""
    # A resolve ends a window, so each raise is judged by itself. The last word judges repeats.
    raises = [call._replace(subject=call.title) for call in calls if call.severity != RESOLVE]
    raises = [each for each in raises if each.status != "duplicate"]
    first, *later = _firings(calls, copies, log)
    verdict = alert_checker.check(raises, first, log, 0)
    for again in (alert_checker.check(raises, firings, log, 0) for firings in later):
        verdict.unexcused += again.unexcused
        verdict.excused += again.excused
    verdict.outcomes = Counter(call.status for call in calls)
    resolves = [call for call in calls if call.severity == RESOLVE]
    verdict.refused += [r for r in resolves if r.status == "failed" and ledger_answered(r, log)]
    verdict.untrue = list(_untrue(calls, copies, log))
    return verdict


def _firings(calls: Sequence[Raise], copies: Sequence[Copy], log: FaultLog) -> list[list[Copy]]:
    """The alerts that the channel got, by how often each had come again to undo a resolve.

    When a raise may have come after a resolve, the channel has to hear "firing" after "resolved",
    even if the raise was answered as a repeat, or had already been sent.
    """
    by_subject, seen, resolved = _by_subject(calls), set(), set()
    firings, undone = defaultdict(list, {0: []}), Counter()
    for copy in sorted(copies, key=lambda copy: copy.arrived):
        if copy.resolved:
            resolved.add(copy.subject)
            continue
        undoes_resolve = copy.title in seen and copy.subject in resolved
        if undoes_resolve:
            made = [call for call in by_subject[copy.subject] if call.began < copy.arrived]
            since = min((call.began for call in made if call.severity == RESOLVE), default=inf)
            undoes_resolve = any(c.severity != RESOLVE and _end(c, log) > since for c in made)
        seen.add(copy.title)
        resolved.discard(copy.subject)
        undone[copy.title] += undoes_resolve
        firings[undone[copy.title]].append(copy)
    return list(firings.values())


def _by_subject(calls: Sequence[Raise]) -> dict[str, list[Raise]]:
    by_subject = defaultdict(list)
    for call in calls:
        by_subject[call.subject].append(call)
    return by_subject


def _untrue(
    calls: Sequence[Raise], copies: Sequence[Copy], log: FaultLog
) -> Iterator[tuple[Raise, Copy | None]]:
    """A key's state is that of a call after which no sure call began. Silence means not firing."""
    last_words = {copy.subject: copy for copy in sorted(copies, key=lambda copy: copy.arrived)}
    for subject, its_calls in _by_subject(calls).items():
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
    kills = log.kills(call.title.partition("/")[0], call.began - GRACE, inf)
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


def check_escalations(
    calls: Sequence[Raise], steps: Sequence[Copy], log: FaultLog, after: float
) -> Verdict:
    """A step is never lost, never early, and never sent once its acknowledgement is committed."""
    raises = {call.subject: call for call in calls if call.severity != ACK}
    acks = {c.subject: c for c in calls if c.severity == ACK and c.status != "duplicate"}
    verdict = alert_checker.check(list(raises.values()), steps, log, 0)
    # An acknowledgement that failed or never returned may have been committed all the same.
    verdict.lost = [raised for raised in verdict.lost if raised.subject not in acks]
    for step in steps:
        raised, ack = raises.get(step.subject), acks.get(step.subject)
        is_early = raised and step.arrived < raised.began + after - GRACE
        is_late = ack and ack.status == "accepted" and step.arrived > ack.ended + GRACE
        if is_early or is_late:
            verdict.uncalled_for.append(step)
    return verdict
