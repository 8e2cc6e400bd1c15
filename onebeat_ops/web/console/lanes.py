"""A job's latest windows, laid out in time with a lane for each replica. A gap is a missed one."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_low

from onebeat.jobs.report import RunStatus

WINDOWS = 40
_MOST_LANES = 4
_FILL, _THINNEST = 0.8, 0.4


@dataclass(frozen=True)
class Mark:
    run: RunStatus
    left: float
    width: float
    """Both in percent of the lane."""


@dataclass(frozen=True)
class Lanes:
    span: float
    marks: dict[str, list[Mark]]
    """By replica, the oldest first, so that a window's last run is drawn on top."""


def lay_out(runs: Sequence[RunStatus], next_due: float | None, now: float) -> Lanes:
    """`runs` are the newest first."""
    runs = [run for run in runs if run.replica]  # One that is still queued is on no replica yet.
    if not runs:
        return Lanes(0, {})
    dues = sorted({run.window for run in runs} | ({next_due} if next_due else set()))
    steps = [later - earlier for earlier, later in pairwise(dues)]
    step = median_low(steps) if steps else max(runs[0].window - runs[0].window_start, 60)
    end = max(now, max(run.window for run in runs) + step)
    # The plot reaches back to the last run however old, so that a dead job shows its gap.
    span = max(WINDOWS * step, end - runs[0].window)
    shown = [run for run in runs if end - run.window <= span]
    # Host names change with each deploy, so the replicas of long ago share a lane.
    names = list(dict.fromkeys(run.replica for run in shown))
    named = sorted(names if len(names) <= _MOST_LANES else names[: _MOST_LANES - 1])
    marks: dict[str, list[Mark]] = {name: [] for name in named}
    width = max(100 * _FILL * step / span, _THINNEST)
    for run in reversed(shown):
        lane = marks.setdefault(run.replica if run.replica in named else "others", [])
        lane.append(Mark(run, round(100 - 100 * (end - run.window) / span, 2), round(width, 2)))
    return Lanes(span, marks)
