"""What a django-celery-beat row means: its message, its due times and what a run changes in it.

Pure, and free of Django. Times are seconds since the Unix epoch.
"""

import zlib
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from celery import schedules as celery
from kombu.utils.json import loads

from onebeat import durations
from onebeat.jobs import zones
from onebeat.jobs.celery_schedules import translate
from onebeat.jobs.schedules import Cron, Interval, Once, Schedule, Shifted

# An interval whose first run is later than this, such as one that was disabled, starts afresh.
_FRESH_START = 60.0
# django-celery-beat's time for an event of the sun may be a little later, and it would run again.
_PAST_SOLAR_EVENT = 2.0


class LastRun(NamedTuple):
    """The latest run that Onebeat has recorded for a row, which the row may not show yet."""

    id: int
    """The row's, since another row may take its name."""
    at: float
    """Its due time. The next run of an interval counts from it, however late it was."""
    total: int = 0
    one_off: str | None = None
    """The `setting` for which a one-off has run."""


class Row(NamedTuple):
    """A PeriodicTask with its schedule."""

    id: int
    name: str
    task: str
    version: int = 0
    """See `version_of`."""
    timing: tuple[Any, ...] = ()
    """The kind of schedule, and then its model's fields."""
    args: str | None = None
    kwargs: str | None = None
    headers: str | None = None
    queue: str | None = None
    exchange: str | None = None
    routing_key: str | None = None
    priority: int | None = None
    start_time: float | None = None
    expires: float | None = None
    expire_seconds: int | None = None
    one_off: bool = False
    enabled: bool = True
    last_run_at: float | None = None
    total_run_count: int = 0
    date_changed: float = 0
    fault: str | None = None
    """Why the rest of it could not be read."""

    @property
    def runs_once(self) -> bool:
        return self.one_off or self.timing[:1] == ("clocked",)

    @property
    def setting(self) -> str:
        return f"{self.timing} from {self.start_time}"

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        return _json("args", self.args, list), _json("kwargs", self.kwargs, dict)

    def options(self, now: float) -> dict[str, Any]:
        names = ("queue", "exchange", "routing_key", "priority")
        options = {
            name: value for name in names if (value := getattr(self, name)) not in (None, "")
        }
        if self.expires or self.expire_seconds:
            options["expires"] = max(self.expires - now, 0) if self.expires else self.expire_seconds
        headers = _json("headers", self.headers, dict)
        return options | {"headers": headers | {"periodic_task_name": self.name}}

    def is_over(self, last: LastRun | None, now: float) -> bool:
        """Whether django-celery-beat's scheduler would disable it."""
        if self.expires is not None and now >= self.expires:
            return True
        has_run = self.total_run_count > 0 or (last is not None and last.one_off == self.setting)
        return self.runs_once and has_run

    def change_after(self, last: LastRun | None, now: float) -> dict[str, Any]:
        """The fields to write back. Once they are written, there are none."""
        last = last if last and last.id == self.id else None
        change: dict[str, Any] = {}
        if last and not last.one_off and last.at > (self.last_run_at or 0) + 0.001:
            total = max(last.total, self.total_run_count + 1)
            at = last.at + (_PAST_SOLAR_EVENT if self.timing[:1] == ("solar",) else 0)
            change = {"last_run_at": at, "total_run_count": total}
        if self.enabled and self.is_over(last, now):
            change["enabled"] = False
            if self.runs_once:  # So that it runs when enabled again. `clocked` ignores last_run_at.
                ran_at = last.at if last and self.timing[:1] == ("clocked",) else None
                change |= {"total_run_count": 0, "last_run_at": ran_at}
        return change


def needs_copying(copied: int | None, version: int) -> bool:
    """Whether a row has been edited. A later `last_run_at` is found when its copy falls due."""
    return copied is None or version < copied or (version - copied) % 2**32 != 0


def version_of(text: str, counts_from: datetime | None) -> int:
    """A checksum of the row as text, below the time of its last run or edit, in one small value."""
    seconds = int(counts_from.timestamp()) if counts_from else 0
    return seconds * 2**32 + zlib.crc32(text.encode(errors="replace"))


def timetable(row: Row, last: LastRun | None, zone: str, now: float) -> tuple[Schedule, float]:
    """The row's schedule, and the first due time that has not been run.

    `zone` is the app's. Raises ValueError for a row that cannot be scheduled.
    """
    if row.fault or not row.timing:
        raise ValueError(row.fault or "it has no schedule")
    kind, *fields = row.timing
    start = row.start_time or 0
    ran_at = max(row.last_run_at or 0, last.at if last and not last.one_off else 0)
    # A row that has never run is due at its start time, or else counts from its last edit.
    # Disabling a row clears `last_run_at`, and its start time must not come a second time.
    awaits_start = start and (start > row.date_changed or not row.total_run_count)
    since = ran_at or (None if awaits_start else row.date_changed)
    schedule: Schedule
    if kind == "clocked":
        moment = fields[0] if fields[0].tzinfo else fields[0].replace(tzinfo=UTC)
        first = max(moment.timestamp(), start)
    elif kind == "interval":
        period = _period(*fields)
        first = max(since + period if since else 0, start)
        if not ran_at and now - first > _FRESH_START:
            first = now // _FRESH_START * _FRESH_START  # Rounded, so that replicas agree.
        first = round(first, 3)
        offset = round(first * 1000) % round(period * 1000) / 1000
        schedule = Shifted(Interval(period).text, offset) if offset else Interval(period)
    elif kind == "crontab":
        schedule = _crontab(*fields[:-1], fields[-1] or zone)
        first = schedule.after(max(since or 0, start - 0.001))
    else:
        schedule = _solar(*fields)
        first = max(schedule.after(since) if since else 0, start)
    if row.runs_once:  # One that is enabled again needs a due time later than its last.
        first = max(first, row.date_changed)
        return Once(first), first
    return schedule, first


def _period(every: int, unit: str) -> float:
    try:
        return round(durations.seconds(timedelta(**{unit: every})), 3)
    except (TypeError, OverflowError):
        raise ValueError(f"every {every} {unit!r:.30} is not an interval") from None


@lru_cache(maxsize=4096)
def _crontab(minute: str, hour: str, weekday: str, day: str, month: str, zone: str) -> Cron:
    try:
        given: Any = celery.crontab(minute, hour, weekday, day, month)
    except (ValueError, celery.ParseException) as error:
        raise ValueError(f"its crontab is not valid: {error}") from None
    given.tz = zones.named(zone)
    schedule = translate(given)
    assert isinstance(schedule, Cron)
    return schedule


@lru_cache(maxsize=4096)
def _solar(event: Any, latitude: Any, longitude: Any) -> Schedule:
    try:
        return translate(celery.solar(event, float(latitude), float(longitude)))
    except ImportError:
        raise ValueError("a solar schedule needs Onebeat's `solar` extra") from None


def _json(field: str, text: str | None, kind: type) -> Any:
    """The error does not quote the text, which may be secret."""
    try:
        value = (loads(text) if text else None) or kind()
    except Exception:  # kombu's decoders for dates and the like raise anything.
        value = None
    if not isinstance(value, kind):
        raise ValueError(f"its {field} are not a JSON {'list' if kind is list else 'object'}")
    return value
