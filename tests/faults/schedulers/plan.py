"""What a seed decides: the faults and deploys that every scheduler goes through together."""

import random

from tests.faults.plan import BEATS, WORKERS, Planned

ONEBEAT, STOCK, REDBEAT = "Onebeat", "Stock beat", "RedBeat"
SYSTEMS = (ONEBEAT, STOCK, REDBEAT)
PLAIN_KINDS = ("early", "late", "failing")
"""A task as Celery acknowledges it by default, one with acks_late, and one that fails at times."""
PERIODS = (5, 6, 7)
SHORT, LONG = 22, 190  # Seconds.

# For each target: what befalls it, and how often a minute.
_FAULTS = {
    "redis": (("killed", "hung", "wiped"), 4),
    "ledger": (("cut off", "hung"), 2),
    **dict.fromkeys(WORKERS, (("killed",), 1)),
    **dict.fromkeys(BEATS, (("killed",), 1)),
    "deploy": (("deployed",), 1),
}


def faults(seed: int, seconds: float) -> dict[str, list[Planned]]:
    """Each target's faults in turn. Those of different targets overlap as chance has it."""
    chance, plan = random.Random(seed), {}
    for target, (kinds, a_minute) in _FAULTS.items():
        count = max(len(kinds), round(a_minute * seconds / 60))
        slot, plan[target] = seconds / count, []
        for n in range(count):
            what = kinds[n % len(kinds)]
            lasts = 0 if what in ("wiped", "deployed") else chance.uniform(0.3, 4)
            at = n * slot + chance.uniform(0, slot * 0.5)
            if what in ("killed", "wiped"):  # Just after a due time, when there is most to lose.
                at += -at % PERIODS[0] + chance.uniform(0, 0.4)
            plan[target].append(Planned(at, what, lasts))
    return plan
