"""Bar charts, laid out in percent for a template to draw."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from onebeat.jobs.report import RunStatus
from onebeat_ops.answers import Report

T = TypeVar("T")

MOST_SERIES = 5
_FILL, _FEWEST_PLACES, _LOWEST = 0.78, 24, 1.5


@dataclass(frozen=True)
class Bar(Generic[T]):
    left: float
    width: float
    top: float
    height: float
    of: T


@dataclass(frozen=True)
class Chart(Generic[T]):
    bars: list[Bar[T]]
    highest: float
    """The value at the top edge."""


def durations(runs: Sequence[RunStatus]) -> Chart[RunStatus]:
    """A bar for each run that has a duration, with the newest at the right. `runs` begin there."""
    timed = [run for run in runs if run.duration is not None and run.replica]
    highest = _rounded_up(max((run.duration or 0 for run in timed), default=0), least=0.02)
    places, bars = max(len(timed), _FEWEST_PLACES), []
    for back, run in enumerate(timed, 1):
        height = max(100 * (run.duration or 0) / highest, _LOWEST)
        bars.append(_bar(places - back, places, 0, height, run))
    return Chart(bars, highest)


def alerts_over_time(report: Report) -> Chart[tuple[int, int, int]]:
    """Stacked bars of (series, start, alerts). The noisiest kinds are the first series, and all
    the others share the last."""
    step = report.bucket
    first, last = int(report.alerts_since // step), int(report.until // step)
    counts: Counter[tuple[int, int]] = Counter()
    totals: Counter[int] = Counter()
    for rank, kind in enumerate(report.kinds):
        for start, alerts in kind.over_time.items():
            counts[start, min(rank, MOST_SERIES)] += alerts
            totals[start] += alerts
    highest, bars = _rounded_up(max(totals.values(), default=0), least=2), []
    below: Counter[int] = Counter()
    for (start, series), alerts in sorted(counts.items()):
        place = min(max(start // step - first, 0), last - first)
        base, height = 100 * below[start] / highest, 100 * alerts / highest
        bars.append(_bar(place, last - first + 1, base, height, (series, start, alerts)))
        below[start] += alerts
    return Chart(bars, highest)


def _bar(place: int, places: int, base: float, height: float, of: T) -> Bar[T]:
    left, width = 100 * (place + (1 - _FILL) / 2) / places, 100 * _FILL / places
    return Bar(round(left, 2), round(width, 2), round(100 - base - height, 2), round(height, 2), of)


def _rounded_up(value: float, least: float) -> float:
    """A round number whose half is round too."""
    value = max(value, least)
    power = 10.0 ** math.floor(math.log10(value))
    return next(power * step for step in (1, 2, 4, 6, 8, 10, 20) if power * step >= value)
