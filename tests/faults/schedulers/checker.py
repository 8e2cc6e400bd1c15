"""Judges plain tasks by what they and their beats wrote down. It shares no code with Onebeat."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.faults import job_checker
from tests.faults.history import FaultLog, Run
from tests.faults.plan import BEATS

REPORTED_WITHIN = 45.0
_STEP = 0.05


class Notice(NamedTuple):
    """One message about a job that reached the channel."""

    job: str
    kind: str
    is_firing: bool
    at: float


@dataclass
class Verdict:
    due: int = 0
    started: int = 0
    succeeded: int = 0
    lost: list = field(default_factory=list)
    """Runs that were published and never started."""
    twice: list = field(default_factory=list)
    """Second starts, other than of an acks_late run whose worker was killed."""
    unfinished: list = field(default_factory=list)
    """acks_late runs whose worker was killed, and which did not run again."""
    missed: list = field(default_factory=list)
    """Due times that were not published, though a beat and both stores were there for it."""
    failures: int = 0
    unreported: list = field(default_factory=list)

    @property
    def violations(self) -> dict[str, list]:
        names = "lost", "twice", "unfinished", "missed", "unreported"
        return {name: found for name in names if (found := getattr(self, name))}


def check(
    job: str,
    published: Mapping[str, float],
    starts: Sequence[tuple[str, Run]],
    raised: Mapping[float, float],
    notices: Sequence[Notice],
    log: FaultLog,
    span: tuple[float, float],
    aligned: bool,
) -> Verdict:
    """`published` is by task id, `starts` have theirs, and `raised` is by due time.

    An `aligned` scheduler names due times on the clock, so each can be asked after.
    """
    kind, _, period = job.partition("-")
    dues = job_checker.due_times(int(period), *span)
    inside = [run for _, run in starts if dues[0] <= run.due < dues[-1] + int(period)]
    by_due = {
        due: list(runs)
        for due, runs in itertools.groupby(
            sorted(inside, key=lambda run: (run.due, run.began)), lambda run: run.due
        )
    }
    verdict = Verdict(len(dues), len(by_due))
    verdict.succeeded = sum(any(run.ended for run in runs) for runs in by_due.values())
    ids = {id for id, _ in starts}
    unstarted = [at for id, at in published.items() if id not in ids and span[0] <= at < span[1]]
    # A kill between the claim and the task's first line is a crash, and must be reported as one.
    verdict.lost = [
        (job, at)
        for at in unstarted
        if kind == "late"
        or not (
            job_checker.any_worker_killed(at, at + REPORTED_WITHIN, log)
            and _is_reported(job, at, notices, "crashed")
        )
    ]
    troubles = [(raised[due], "failed") for due in by_due if due in raised]
    for due, runs in by_due.items():
        for first, second in itertools.pairwise(runs):
            kills = job_checker.killed_at(first, log)
            if kind != "late" or not kills or second.began < kills[0]:
                verdict.twice.append((first, second))
        if kind == "late" and not any(run.ended for run in runs):
            verdict.unfinished.append(runs[-1])
        troubles += [(run.began, "crashed") for run in runs if not run.ended and due not in raised]
    verdict.failures = len(troubles)
    verdict.unreported = [
        (job, *each) for each in troubles if not _is_reported(job, each[0], notices)
    ]
    if aligned:
        verdict.missed = [
            (job, due)
            for due in dues
            if due not in by_due
            and not any(due <= at < due + int(period) for at in unstarted)
            and _could_publish(due, due + int(period), log)
        ]
    return verdict


def _is_reported(job: str, at: float, notices: Sequence[Notice], trouble: str = "") -> bool:
    """An alert about the job was firing at that time, or came soon after."""
    kinds = {f"onebeat_job_{each}" for each in ([trouble] if trouble else ["failed", "crashed"])}
    for kind in kinds:
        own = [notice for notice in notices if (notice.job, notice.kind) == (job, kind)]
        last_before = [notice for notice in own if notice.at <= at][-1:]
        soon = [notice for notice in own if at < notice.at <= at + REPORTED_WITHIN]
        if any(notice.is_firing for notice in (*last_before, *soon)):
            return True
    return False


def _could_publish(start: float, end: float, log: FaultLog) -> bool:
    """The catch-up rule passes a due time over only if the next has come before it could go."""

    def is_open(at: float) -> bool:
        stores_up = not (log.is_down("redis", at) or log.is_down("ledger", at))
        return stores_up and not all(log.is_down(beat, at) for beat in BEATS)

    moments = (start + step * _STEP for step in range(round((end - start) / _STEP)))
    stretches = itertools.groupby(map(is_open, moments))
    return any(up and len(list(steps)) * _STEP >= job_checker.STRETCH for up, steps in stretches)
