"""What a seed decides: the alerts that are raised, and the faults that strike meanwhile."""

import random
from typing import NamedTuple

from tests.faults.history import ACK, RESOLVE

WORKERS, BEATS = ("worker-0", "worker-1"), ("beat-0", "beat-1")
CALLERS = ("caller-0", "caller-1", "caller-2")
RAISES_A_SECOND = 80  # For each caller.
WINDOW = 10.0
CHANNELS = ("ops", "paced")
PACE = 0.5
# The kinds of alert: the main load; those that are resolved, silenced, dispatched, escalated.
LOAD, STATE, QUIET, TASK, PAGE = KINDS = ("trial", "state", "quiet", "task", "page")
ESCALATE_AFTER = 2
LONG_WINDOW = 3600.0  # For all but the main load.
SILENCE_EVERY, SILENCE_FOR = 12, 5
TASKS_A_SECOND = 3
PERIODS = (5, 7, 11)  # There is a safe and an unsafe job for each.

SHORT, LONG = 24, 420  # Seconds.

_SUBJECTS_A_SECOND = 10
_STATES_A_SECOND = _QUIET_A_SECOND = 3
_PAGES_A_SECOND = 2
# For each target: what befalls it, and how often a minute.
_FAULTS = {
    "redis": (("killed", "hung", "wiped"), 6),
    "ledger": (("cut off", "hung"), 4),
    "channel": (("fails", "stalls", "throttles", "hangs", "drops"), 8),
    **dict.fromkeys(WORKERS, (("killed",), 3)),
    **dict.fromkeys(BEATS, (("killed",), 2.5)),
    **dict.fromkeys(CALLERS, (("killed",), 0.6)),
}


class Planned(NamedTuple):
    at: float
    what: str
    lasts: float


class Call(NamedTuple):
    at: float
    caller: str
    kind: str
    subject: str
    severity: str


def faults(seed: int, seconds: float) -> dict[str, list[Planned]]:
    """Each target's faults in turn. Those of different targets overlap as chance has it."""
    chance, plan = random.Random(seed), {}
    for target, (kinds, a_minute) in _FAULTS.items():
        count = max(len(kinds), round(a_minute * seconds / 60))
        slot, whats = seconds / count, [kinds[n % len(kinds)] for n in range(count)]
        chance.shuffle(whats)
        plan[target] = []
        for n, what in enumerate(whats):
            # Now and then one outlasts a lease, or the time that a sender gives a channel.
            lasts = min(13 if chance.random() < 0.1 else chance.uniform(0.3, 4), 0.9 * slot)
            at = n * slot + chance.uniform(0, slot - lasts)
            plan[target].append(Planned(at, what, 0 if what == "wiped" else lasts))
    return plan


def alert(seed: int, caller: str, number: int) -> tuple[str, str]:
    """The subject and severity of a caller's nth raise.

    Most repeat a recent subject, which the other callers raise too: the newest at the same
    moment, some after their window has ended, and one in ten more severely as it ages.
    """
    chance = random.Random(f"{seed}/{caller}/{number}")
    newest, draw = number * _SUBJECTS_A_SECOND // RAISES_A_SECOND, chance.random()
    if draw < 0.005:
        return f"urgent-{newest // 100}", "P0"
    if draw < 0.025:
        return f"once-{caller}-{number}", "P2"
    age = 0 if draw < 0.2 else chance.expovariate(3 / WINDOW)
    subject = newest - int(age * _SUBJECTS_A_SECOND)
    return str(subject), "P1" if subject % 10 == 0 and age > 2 else "P2"


def calls(seed: int, seconds: int) -> list[Call]:
    """The callers' work beside the main load, in order of time.

    Each subject of STATE is raised and then changes up to four times, mostly between firing and
    resolved, from any caller. Each raise of QUIET has its own subject, in the group of one silence.
    Every other raise of PAGE is acknowledged, about when its escalation is due.
    """
    chance, planned = random.Random(f"{seed}/calls"), []
    for number in range(seconds * _STATES_A_SECOND):
        at, is_firing = number / _STATES_A_SECOND, True
        for _ in range(chance.randint(1, 5)):
            severity = "P2" if is_firing else RESOLVE
            planned.append(Call(at, chance.choice(CALLERS), STATE, str(number), severity))
            at += chance.choice((0.05, 0.5, 3))
            is_firing ^= chance.random() < 0.85
    for number in range(seconds * _QUIET_A_SECOND):
        at = number / _QUIET_A_SECOND
        subject = f"{int(at // SILENCE_EVERY)}/{number}"
        planned.append(Call(at, chance.choice(CALLERS), QUIET, subject, "P2"))
    for number in range(seconds * _PAGES_A_SECOND):
        at = number / _PAGES_A_SECOND
        planned.append(Call(at, chance.choice(CALLERS), PAGE, str(number), "P2"))
        if number % 2:
            at += ESCALATE_AFTER * chance.uniform(0.2, 1.5)
            planned.append(Call(at, chance.choice(CALLERS), PAGE, str(number), ACK))
    return sorted(call for call in planned if call.at < seconds)


def raises(seconds: int) -> int:
    return len(CALLERS) * RAISES_A_SECOND * seconds
