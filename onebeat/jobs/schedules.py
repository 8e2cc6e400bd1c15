"""When a job is due. Pure: times are seconds since the Unix epoch, and are passed in.

Every replica must name the same windows, so a due time never depends on when it is asked for.
"""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache
from importlib import import_module
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from onebeat import durations
from onebeat.jobs import zones

DAY = 86400

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@dataclass(frozen=True)
class Schedule:
    def due(self, now: float) -> float:
        """The latest due time that is not after `now`. It names the current window."""
        raise NotImplementedError

    def after(self, now: float) -> float:
        """The first due time after `now`."""
        raise NotImplementedError

    @property
    def words(self) -> str:
        raise NotImplementedError

    @cached_property
    def text(self) -> str:
        """What `load` reads back. Messages and the ledger carry it."""
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return json.dumps({type(self).__name__: fields})


@dataclass(frozen=True)
class Interval(Schedule):
    """Due at each multiple of the period."""

    seconds: float

    def due(self, now: float) -> float:
        return self._multiple(now, 0)

    def after(self, now: float) -> float:
        return self._multiple(now, 1)

    @property
    def words(self) -> str:
        return f"every {durations.spell(self.seconds)}"

    def _multiple(self, now: float, ahead: int) -> float:
        # In whole numbers, or a due time could round down into the window before its own.
        period = round(self.seconds * 1000)
        return (round(now * 1e6) // (period * 1000) + ahead) * period / 1000


@dataclass(frozen=True)
class Cron(Schedule):
    """Due when the zone's wall clock matches, with Debian cron's rule for clock changes.

    A fixed time of day is due once: the first time if it is doubled, and as the clocks change if
    it is missing. With `*` for the minute or hour, it is due whenever the wall clock matches.
    Unlike in Debian's cron, a fixed hour that is missing is made up even then, once.
    """

    expression: str
    timezone: str = "UTC"
    both_days: bool = False
    """Celery needs the day of the month and of the week to match. Cron takes either."""

    def __post_init__(self) -> None:
        zones.named(self.timezone)
        try:
            if len(self.expression.split()) != 5:
                raise CronSimError("it needs five fields: minute, hour, day, month and weekday")
            next(self._matches(datetime(2000, 1, 1), 1))
        except (CronSimError, StopIteration) as error:
            cause = str(error).lower() or "it is never due"
            raise ValueError(f"{self.expression!r:.60} is not a cron schedule: {cause}") from None

    def due(self, now: float) -> float:
        return self._nearest(math.floor(now) + 1, -1)

    def after(self, now: float) -> float:
        return self._nearest(math.floor(now), 1)

    @property
    def words(self) -> str:
        return f"cron {self.expression} ({self.timezone})"

    def _nearest(self, origin: int, sign: int) -> float:
        """The due time nearest to `origin`, strictly after it (+1) or before it (-1)."""
        zone = zones.named(self.timezone)
        # Near a clock change wall times are out of order, so start from the further offset.
        offsets = [
            datetime.fromtimestamp(moment, zone).utcoffset() or timedelta()
            for moment in (origin - DAY, origin, origin + DAY)
        ]
        start = datetime.fromtimestamp(origin, UTC) + (min if sign > 0 else max)(offsets)
        nearest = math.inf
        for wall in self._matches(start.replace(tzinfo=None), sign):
            distances = [sign * (moment - origin) for moment in self._moments(wall, zone)]
            nearest = min([nearest, *(distance for distance in distances if distance > 0)])
            if distances and min(distances) >= nearest:
                break
        return origin + sign * nearest

    def _matches(self, start: datetime, sign: int) -> Iterator[datetime]:
        matches = CronSim(self.expression, start, reverse=sign < 0)
        matches.day_and |= self.both_days
        return matches

    def _moments(self, wall: datetime, zone: ZoneInfo) -> list[float]:
        """When a matching wall time is due: once, twice or never."""
        first, second = (wall.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
        any_minute, any_hour = (field.startswith("*") for field in self.expression.split()[:2])
        if first > second:  # The clocks skip it.
            return [] if any_hour else self._after_the_gap(wall, zone)
        return [first, second] if any_minute or any_hour else [first]

    def _after_the_gap(self, wall: datetime, zone: ZoneInfo) -> list[float]:
        while wall.replace(tzinfo=zone).timestamp() > wall.replace(tzinfo=zone, fold=1).timestamp():
            wall += timedelta(minutes=1)
        return [wall.replace(tzinfo=zone).timestamp()]


@dataclass(frozen=True)
class Solar(Schedule):
    """Due at an event of the sun. Days on which it does not happen have no window."""

    method: str
    horizon: str
    use_center: bool
    event: str
    latitude: float
    longitude: float

    def __post_init__(self) -> None:
        if not any(self._on(day) for day in range(366)):
            raise ValueError(f"there is never a {self.words}")

    def due(self, now: float) -> float:
        return next(moment for moment in self._events(now, -1) if moment <= now)

    def after(self, now: float) -> float:
        return next(moment for moment in self._events(now, 1) if moment > now)

    @property
    def words(self) -> str:
        return f"{self.event.replace('_', ' ')} at {self.latitude:g}, {self.longitude:g}"

    def _events(self, now: float, sign: int) -> Iterator[float]:
        first = int(now // DAY) - 2 * sign
        return filter(None, map(self._on, range(first, first + 800 * sign, sign)))

    def _on(self, day: int) -> float | None:
        """The event of one solar day. ephem's answer varies with where its search starts."""
        ephem = import_module("ephem")  # An extra.
        place = ephem.Observer()
        place.lat, place.lon = str(self.latitude), str(self.longitude)
        place.horizon, place.pressure = self.horizon, 0
        midnight = day * DAY - self.longitude / 360 * DAY
        # Start at an hour when the event cannot happen, so that no two days find the same one.
        start = midnight + DAY / 4 * {"next_rising": -1, "next_setting": 1}.get(self.method, 0)
        options = {"use_center": True} if self.use_center else {}
        try:
            found = getattr(place, self.method)(
                ephem.Sun(), start=datetime.fromtimestamp(start, UTC), **options
            )
        except ephem.CircumpolarError:
            return None
        moment: float = found.datetime().replace(tzinfo=UTC, microsecond=0).timestamp()
        return moment if moment < start + DAY else None


@dataclass(frozen=True)
class Several(Schedule):
    """Due whenever one of its parts is: a job that has several entries."""

    parts: tuple[str, ...]

    def due(self, now: float) -> float:
        return max(load(part).due(now) for part in self.parts)

    def after(self, now: float) -> float:
        return min(load(part).after(now) for part in self.parts)

    @property
    def words(self) -> str:
        return " and ".join(load(part).words for part in self.parts)


@dataclass(frozen=True)
class Shifted(Schedule):
    """Due `offset` seconds after each due time of another schedule, whose text is `base`."""

    base: str
    offset: float

    def due(self, now: float) -> float:
        return _plus(load(self.base).due(_plus(now, -self.offset)), self.offset)

    def after(self, now: float) -> float:
        return _plus(load(self.base).after(_plus(now, -self.offset)), self.offset)

    @property
    def words(self) -> str:
        return f"{load(self.base).words}, offset by {durations.spell(self.offset)}"

    @cached_property
    def text(self) -> str:
        return _as_several(self.base, offset=self.offset)


@dataclass(frozen=True)
class Once(Schedule):
    """Due at one time. Before it `due` is the time asked about, and from then `after` is inf."""

    at: float

    def due(self, now: float) -> float:
        return min(self.at, now)

    def after(self, now: float) -> float:
        return self.at if now < self.at else math.inf

    @property
    def words(self) -> str:
        return f"once at {datetime.fromtimestamp(self.at, UTC):%Y-%m-%d %H:%M:%S} UTC"

    @cached_property
    def text(self) -> str:
        return _as_several(_SELDOM, at=self.at)


class _Unreadable(Once):
    words = "unreadable on this machine"


class _StandIn(Interval):
    words = "unknown, since its entry cannot be read"

    @cached_property
    def text(self) -> str:
        return _as_several(Interval(self.seconds).text, stand_in=True)


UNREADABLE: Schedule = _Unreadable(0)
STAND_IN = _StandIn(60.0)
"""Stored in place of a bad entry's schedule. It says when beat tries to read the entry again."""

_KINDS = {kind.__name__: kind for kind in (Interval, Cron, Solar)}
_SELDOM = Interval(3650 * DAY).text


def _as_several(part: str, **more: float) -> str:
    """Version 0.1 fails on a kind that it does not know, but ignores more fields in this one."""
    return json.dumps({"Several": {**more, "parts": [part]}})


def _plus(moment: float, offset: float) -> float:
    """To the microsecond, so that taking the offset away again gives the same moment."""
    return round(moment + offset, 6)


@lru_cache(maxsize=4096)
def load(text: str) -> Schedule:
    """The schedule whose `text` this is."""
    [(name, fields)] = json.loads(text).items()
    if "at" in fields:
        return Once(fields["at"])
    if "stand_in" in fields:
        return STAND_IN
    if "offset" in fields:
        return Shifted(fields["parts"][0], fields["offset"])
    if name == "Several":
        return Several(tuple(fields["parts"]))
    schedule: Schedule = _KINDS[name](**fields)
    return schedule


@lru_cache(maxsize=4096)
def typed_cron(expression: str, timezone: str) -> Cron:
    """A cron schedule as a person writes it. Raises ValueError."""
    expression = _SHORTHANDS.get(expression.strip().lower(), " ".join(expression.split()))
    return Cron(expression, zones.in_any_case(timezone))


def load_to_watch(text: str) -> Schedule:
    """`load`, for watching: a zone that this machine lacks must not hide the other jobs."""
    try:
        schedule = load(text)
        zone_of(schedule)
    except (ValueError, KeyError):
        return UNREADABLE
    return schedule


def zone_of(schedule: Schedule) -> str | None:
    """The time zone of a cron schedule."""
    if isinstance(schedule, Shifted):
        schedule = load(schedule.base)
    return schedule.timezone if isinstance(schedule, Cron) else None
