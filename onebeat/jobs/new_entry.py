"""An entry as a user describes it, checked and turned into a row."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Any, TypeAlias

from kombu.utils.json import JSONEncoder, loads

from onebeat import durations
from onebeat.jobs.schedules import Interval, Once, Schedule, Shifted, typed_cron
from onebeat.jobs.stored import STORED, Row
from onebeat.settings.sections import suggest

Duration: TypeAlias = str | float | timedelta

LONGEST_NAME = 200
LARGEST_CALL = 64 * 1024
"""Bytes of JSON, for an entry's args, kwargs and options together."""

_NUMBER = (int, float)
_OPTIONS: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("queue", "exchange", "routing_key", "serializer", "compression"), str),
    **dict.fromkeys(("shadow", "argsrepr", "kwargsrepr"), str),
    **dict.fromkeys(("countdown", "expires", "time_limit", "soft_time_limit"), _NUMBER),
    **dict.fromkeys(("link", "link_error"), (dict, list, tuple)),
    "priority": int,
    "headers": dict,
    "ignore_result": bool,
}
# What Celery puts in its logs and events, and so Flower on its pages, in place of the arguments.
_HIDDEN = {"argsrepr": "(...)", "kwargsrepr": "{...}"}
_LAST_YEAR = 9000
_encode = JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_interval = lru_cache(maxsize=1024)(Interval)
_seconds = lru_cache(maxsize=1024, typed=True)(durations.seconds)


@dataclass(frozen=True, repr=False, eq=False)
class Entry:
    """A task and when to run it: by `cron`, `every` so often, or once `at` a time.

    Raises ValueError, with the cause, for anything that could not be run.
    """

    name: str
    task: Any
    """A task, or its name."""
    _: KW_ONLY
    cron: str | None = None
    timezone: str | tzinfo | None = None
    """The zone of `cron`. The default is UTC."""
    every: Duration | None = None
    at: datetime | None = None
    spread: Duration | None = None
    """Delays every run by the same part of this span, which is worked out from the name."""
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] | None = None
    options: Mapping[str, Any] | None = None
    """For `apply_async`, such as the queue."""
    starts: datetime | None = None
    ends: datetime | None = None
    expires: Duration | datetime | None = None
    """How long after its due time a run may still start; or, for a one-off, until when."""
    row: Row = field(init=False)

    def __post_init__(self) -> None:
        try:
            object.__setattr__(self, "row", self._row())
        except (ValueError, TypeError) as error:
            raise ValueError(f"entry {self.name!r:.80}: {error}") from None

    def __repr__(self) -> str:
        return f"<Entry {self.name}: {self.row.task}>"

    def _row(self) -> Row:
        name, task = checked_name(self.name), self.task
        if not isinstance(task, str) and not hasattr(task, "apply_async"):
            raise ValueError(f"the task must be a Celery task or its name, not {_kind(task)}")
        if isinstance(task, dict):
            raise ValueError("give the task and its args, not a signature")
        task = checked_name(task if isinstance(task, str) else task.name, "the task's name")
        schedule = self._schedule()
        starts, ends = _moment("starts", self.starts), _moment("ends", self.ends)
        options = _checked_options(self.options or {})
        catch_up = self._catch_up(schedule, options.pop("expires", None))
        call = self._call(options)
        row = Row(name, STORED, task, schedule.text, call, starts, ends, catch_up)
        if starts and ends and row.due_after(0) is None:
            raise ValueError("it is never due between starts and ends")
        return row

    def _schedule(self) -> Schedule:
        if (self.cron is None) + (self.every is None) + (self.at is None) != 2:
            raise ValueError('give one of cron="0 9 * * 1", every="10m" or at=a datetime')
        if self.cron is None and self.timezone is not None:
            raise ValueError("timezone goes with cron")
        offset = self._offset() if self.spread else 0
        if self.at is not None:
            if self.starts or self.ends:
                raise ValueError("starts and ends go with cron or every; a one-off has expires")
            return Once(round((_moment("at", self.at) or 0) + offset, 6))
        if self.cron is None:
            base: Schedule = _interval(_duration("every", self.every))
        elif isinstance(self.cron, str) and len(self.cron) <= 1000:
            base = typed_cron(self.cron, str(self.timezone or "UTC"))
        else:
            raise ValueError('cron must be a line such as "0 9 * * 1"')
        return Shifted(base.text, offset) if offset else base

    def _offset(self) -> float:
        digest = hashlib.blake2b(self.name.encode(), digest_size=8).digest()
        return int.from_bytes(digest) % round(_duration("spread", self.spread) * 1000) / 1000

    def _catch_up(self, schedule: Schedule, option: float | None) -> float | None:
        expires = option if self.expires is None else self.expires
        if not isinstance(expires, datetime):
            return None if expires is None else max(_duration("expires", expires), 1.0)
        if not isinstance(schedule, Once):
            raise ValueError("expires is a duration here; `ends` ends the entry at a time")
        if (left := (_moment("expires", expires) or 0) - schedule.at) <= 0:
            raise ValueError("it expires before it is due")
        return left

    def _call(self, options: dict[str, Any]) -> str:
        """No message here quotes an argument."""
        args, kwargs = () if self.args is None else self.args, self.kwargs or {}
        if not isinstance(args, list | tuple):
            raise ValueError(f"args must be a list, as in args=[42], not {_kind(args)}")
        if not isinstance(kwargs, Mapping) or not all(isinstance(key, str) for key in kwargs):
            raise ValueError("kwargs must be a dict whose keys are strings")
        if getattr(self.task, "typing", False) and hasattr(self.task, "__header__"):
            self.task.__header__(*args, **kwargs)  # Celery's own check against the signature.
        try:
            call: str = _encode([args, dict(kwargs), _HIDDEN | options])
        except (TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"the arguments must be JSON: {error}") from None
        if len(call) > LARGEST_CALL:
            raise ValueError(
                f"the arguments take {len(call):,} bytes as JSON, and the most is "
                f"{LARGEST_CALL:,}; pass an id instead"
            )
        if "__type__" in call:
            try:
                loads(call)
            except Exception:
                raise ValueError("Celery reserves the keys __type__ and __value__") from None
        return call


def checked_name(name: object, what: str = "the name") -> str:
    if not isinstance(name, str):
        raise ValueError(f"{what} must be a string, not {_kind(name)}")
    if not (0 < len(name) <= LONGEST_NAME and name.isprintable() and name.strip()):
        raise ValueError(f"{what} must be 1 to {LONGEST_NAME} printable characters")
    return name


def _checked_options(given: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise ValueError('options must be a dict, such as {"queue": "reports"}')
    options = {key: value for key, value in given.items() if value is not None}
    for key, value in options.items():
        if key not in _OPTIONS:
            hint = suggest(str(key), list(_OPTIONS)) or f"; there are {', '.join(sorted(_OPTIONS))}"
            raise ValueError(f"an entry has no option {key!r:.60}{hint}")
        if not isinstance(value, _OPTIONS[key]):
            raise ValueError(f"the option {key} cannot be {_kind(value)}")
    return options


def _duration(what: str, given: object) -> float:
    if not isinstance(given, str | int | float | timedelta):
        raise ValueError(f'{what} must be a duration such as "10m", not {_kind(given)}')
    return _seconds(given)


def _moment(what: str, given: object) -> float | None:
    if given is None:
        return None
    if not isinstance(given, datetime):
        raise ValueError(f"{what} must be a datetime, not {_kind(given)}")
    if given.utcoffset() is None:
        raise ValueError(f"{what} has no time zone; give one, as datetime.now(UTC) does")
    if not 1970 < given.year <= _LAST_YEAR:
        raise ValueError(f"{what} must be between the years 1971 and {_LAST_YEAR}")
    return given.timestamp()


def _kind(value: object) -> str:
    return f"of type {type(value).__name__}"
