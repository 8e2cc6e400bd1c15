"""Judges a job by what its runs wrote down, and the faults. It shares no code with Onebeat."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from tests.faults.history import GRACE, FaultLog, Run
from tests.faults.plan import BEATS, WORKERS

# A window allows a run if it has this long a stretch in which one way to run stays open. That
# is time to find that Redis hangs, or for a worker to reconnect, and then to start.
STRETCH = 3.0
TAKEOVER = 15.0
_STEP = 0.05


@dataclass
class Verdict:
    windows: int = 0
    allowed: int = 0
    ran: int = 0
    missed: list[tuple[str, float]] = field(default_factory=list)
    """Windows that allowed a safe job to run, in which it did not."""
    twice: list[tuple[Run, Run]] = field(default_factory=list)
    """An unsafe job started again for time that it had been given; a safe one, with no excuse."""
    succeeded: int = 0
    gaps: list[tuple[Run, Run]] = field(default_factory=list)
    """Two runs in a row, with time between their spans that no run answered for."""

    @property
    def violations(self) -> dict[str, list]:
        return {
            name: found for name in ("missed", "twice", "gaps") if (found := getattr(self, name))
        }


def check_unsafe(
    runs: Sequence[Run], period: float, start: float, end: float, log: FaultLog | None = None
) -> Verdict:
    """Gaps are looked for only with a `log`: a worker may be killed between claim and start."""
    dues = due_times(period, start, end)
    verdict = Verdict(windows=len(dues), ran=len({run.due for run in runs}.intersection(dues)))
    for one, other in itertools.pairwise(sorted(runs, key=lambda run: run.due)):
        if other.due == one.due or other.since < one.due:
            verdict.twice.append((one, other))
        elif log and other.since > one.due and not any_worker_killed(one.due, other.began, log):
            verdict.gaps.append((one, other))
    verdict.succeeded = _successes(runs, dues)
    return verdict


def check_safe(
    job: str, runs: Sequence[Run], period: float, log: FaultLog, start: float, end: float
) -> Verdict:
    dues, started = due_times(period, start, end), {run.due for run in runs}
    crashes = _crashes(runs, period, log, start, end)
    allowed = [due for due in dues if _allows(due, due + period, log, crashes)]
    verdict = Verdict(len(dues), len(allowed), len(started.intersection(dues)))
    verdict.missed = [(job, due) for due in allowed if due not in started]
    for one, other in itertools.pairwise(sorted(runs, key=lambda run: (run.due, run.began))):
        if other.due == one.due and not _may_repeat(one, other, log):
            verdict.twice.append((one, other))
    # A span starts at the last success, which only the ledger is sure to know.
    successes = sorted((run for run in runs if run.ended), key=lambda run: run.due)
    verdict.gaps = [
        (one, other)
        for one, other in itertools.pairwise(successes)
        if other.since > one.due and not log.ledger_out(one.due, other.began)
    ]
    verdict.succeeded = _successes(runs, dues)
    return verdict


def _successes(runs: Sequence[Run], dues: Sequence[float]) -> int:
    return len({run.due for run in runs if run.ended}.intersection(dues))


def any_worker_killed(start: float, end: float, log: FaultLog) -> bool:
    return any(log.kills(worker, start, end) for worker in WORKERS)


def due_times(period: float, start: float, end: float) -> list[float]:
    """The windows that lie wholly between `start` and `end`."""
    return [n * period for n in range(math.ceil(start / period), math.floor(end / period))]


def killed_at(run: Run, log: FaultLog) -> list[float]:
    """A run lasts until its process has had a ledger in which to record the end."""
    end = log.ledger_back(run.ended) + GRACE if run.ended else math.inf
    return log.kills(run.process, run.began, end)[:1]


def _claiming(run: Run, log: FaultLog) -> tuple[float, float]:
    """When it may have taken its claim. After that, a safe job waits 1.5 s for a silent ledger."""
    waited = 1.5 if log.ledger_out(run.began - GRACE, run.began) else 0
    return run.began - waited - GRACE, run.began


def _may_repeat(first: Run, later: Run, log: FaultLog) -> bool:
    claims = [_claiming(run, log) for run in (first, later)]
    if killed_at(first, log) or any(log.redis_out(*claim) for claim in claims):
        return True
    return log.neither_store_knew(claims[0][0] + GRACE, later.began, *claims)


def _crashes(
    runs: Sequence[Run], period: float, log: FaultLog, start: float, end: float
) -> list[float]:
    """The kills that struck a run, or a worker that may have had its message or its claim."""
    crashes = [at for run in runs for at in killed_at(run, log)]
    for at in (at for worker in WORKERS for at in log.kills(worker, start, end)):
        if not any(run.due == at - at % period and run.began < at for run in runs):
            crashes.append(at)
    return crashes


def _allows(start: float, end: float, log: FaultLog, crashes: Sequence[float]) -> bool:
    moments = (start + step * _STEP for step in range(round((end - start) / _STEP)))
    stretches = itertools.groupby(_way_to_run(at, log, crashes) for at in moments)
    return any(way and len(list(steps)) * _STEP >= STRETCH for way, steps in stretches)


def _way_to_run(at: float, log: FaultLog, crashes: Sequence[float]) -> str | None:
    if all(log.is_down(beat, at) for beat in BEATS):
        return None
    if any(0 <= at - crash < TAKEOVER - STRETCH for crash in crashes):
        return None
    if log.is_down("redis", at):
        return "beat"
    return None if all(log.is_down(worker, at) for worker in WORKERS) else "worker"
