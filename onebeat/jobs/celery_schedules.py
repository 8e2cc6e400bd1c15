"""Celery's schedules as Onebeat's, and back."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

from celery import schedules as celery
from celery.utils.time import LocalTimezone

from onebeat import durations
from onebeat.jobs import zones
from onebeat.jobs.schedules import DAY, Cron, Interval, Schedule, Solar

# Celery asks these when a schedule is due. A class that changes one has rules we cannot know.
_DECIDERS = ("is_due", "remaining_estimate", "remaining_delta")
_cron, _solar = lru_cache(maxsize=4096)(Cron), lru_cache(maxsize=4096)(Solar)


class Aligned(celery.BaseSchedule):
    """One of Onebeat's schedules, in a form that stock beat can follow too."""

    def __init__(self, schedule: Schedule) -> None:
        super().__init__()
        self.schedule = schedule

    def remaining_estimate(self, last_run_at: datetime) -> timedelta:
        due = self.schedule.after(self.maybe_make_aware(last_run_at).timestamp())
        return timedelta(seconds=due - self.now().timestamp())

    def is_due(self, last_run_at: datetime) -> Any:
        is_due = self.remaining_estimate(last_run_at) <= timedelta()
        return celery.schedstate(is_due, self.remaining_estimate(self.now()).total_seconds())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Aligned) and other.schedule == self.schedule

    def __reduce__(self) -> tuple[Any, ...]:
        return Aligned, (self.schedule,)

    def __repr__(self) -> str:
        return f"<{self.schedule.words}>"


def translate(given: Any) -> Schedule:
    """Raises ValueError for a schedule whose due times cannot be told from the clock alone."""
    if isinstance(given, Aligned):
        return given.schedule
    if _is_stock(given, celery.schedule):
        seconds = durations.seconds(given.run_every)
        if given.relative and seconds >= DAY and _zone(given) != "UTC":
            if seconds != DAY:
                raise ValueError("relative=True works for up to one day; use a crontab")
            return _cron("0 0 * * *", _zone(given))
        return Interval(seconds)
    if _is_stock(given, celery.crontab):
        fields = (
            _field(given.minute, given._orig_minute, range(60)),
            _field(given.hour, given._orig_hour, range(24)),
            _field(given.day_of_month, given._orig_day_of_month, range(1, 32)),
            _field(given.month_of_year, given._orig_month_of_year, range(1, 13)),
            _field(given.day_of_week, given._orig_day_of_week, range(7)),
        )
        return _cron(" ".join(fields), _zone(given), both_days=True)
    if _is_stock(given, celery.solar):
        horizon = given._horizons[given.event]
        return _solar(given.method, horizon, given.use_center, given.event, given.lat, given.lon)
    raise ValueError(
        f"a schedule of type {type(given).__name__} cannot be shared between replicas; "
        "use seconds, a timedelta, crontab or solar"
    )


@lru_cache(maxsize=1024)
def for_monitors(schedule: Schedule) -> Any:
    """Celery's own form, which Sentry reads, where that has the same due times in any zone."""
    return (
        celery.schedule(schedule.seconds) if isinstance(schedule, Interval) else Aligned(schedule)
    )


def _is_stock(given: object, kind: type) -> bool:
    return isinstance(given, kind) and all(
        getattr(type(given), name, None) is getattr(kind, name, None) for name in _DECIDERS
    )


def _field(values: set[int], typed: object, whole: range) -> str:
    """The values in cron's notation, keeping a `*`, which decides how clock changes are met."""
    ordered = sorted(values)
    if ordered == list(whole):
        return "*"
    step = ordered[1] - ordered[0] if len(ordered) > 1 else len(whole)
    if str(typed).startswith("*") and ordered == list(whole[::step]):
        return f"*/{step}"
    if len(ordered) > 2 and ordered[-1] - ordered[0] == len(ordered) - 1:
        return f"{ordered[0]}-{ordered[-1]}"
    return ",".join(map(str, ordered))


def _zone(given: Any) -> str:
    zone = given.tz
    if isinstance(zone, LocalTimezone):
        return zones.local_name()
    return "UTC" if zone is UTC else str(zone)
