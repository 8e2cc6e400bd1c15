"""Every query of django-celery-beat's tables. Each raises `Unavailable` if the database fails."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from django.apps import apps
from django.conf import settings
from django.db import DataError, connections, router, transaction
from django.db.models import Case, F, Func, TextField, Value, When
from django.db.models.expressions import RawSQL
from django.db.models.functions import Cast, Coalesce

from onebeat.breaker import Breaker
from onebeat.errors import Unavailable, describe
from onebeat.jobs.django_beat.connection import Connections
from onebeat.jobs.django_beat.rows import LastRun, Row, version_of

T = TypeVar("T")

_DEADLINE = 10.0
_PAGE = 2000

_OWN = (
    *("id", "name", "task", "args", "kwargs", "headers", "queue", "exchange", "routing_key"),
    *("priority", "start_time", "expires", "expire_seconds", "one_off", "enabled"),
)
_SCHEDULES = {
    "interval": ("every", "period"),
    "crontab": ("minute", "hour", "day_of_week", "day_of_month", "month_of_year", "timezone"),
    "solar": ("event", "latitude", "longitude"),
    "clocked": ("clocked_time",),
}
_JOINED = [f"{kind}__{field}" for kind, fields in _SCHEDULES.items() for field in fields]
_FIELDS = (*_OWN, "last_run_at", "total_run_count", "date_changed", *_JOINED)
_COUNTS_FROM = Coalesce("last_run_at", "date_changed")


class Tables:
    def __init__(self) -> None:
        self._model = apps.get_model("django_celery_beat", "PeriodicTask")
        self._marker = apps.get_model("django_celery_beat", "PeriodicTasks")
        self._alias = router.db_for_write(self._model)  # A read replica may be behind.
        self._connections = Connections(self._alias)
        probe = partial(self._connections.call, lambda: self._rows(["any"]), _DEADLINE)
        self._breaker = Breaker("django-celery-beat's database", probe, 1)
        self._zone_aware = getattr(settings, "DJANGO_CELERY_BEAT_TZ_AWARE", True)
        # Without USE_TZ, the times are naive: in UTC, or else (None) in Django's TIME_ZONE.
        self._naive_zone = None if self._zone_aware else UTC
        # Building these anew would cost several times as much as running them.
        self._joined = self._tasks().alias(
            **{kind + "_row": F(f"{kind}__{fields[0]}") for kind, fields in _SCHEDULES.items()}
        )
        self._as_text = _compiled(self._joined, _as_text(connections[self._alias].vendor))
        # The zone as text, or one that this machine does not know would fail the whole query.
        columns = [Cast(f, TextField()) if f == "crontab__timezone" else f for f in _FIELDS]
        self._whole = self._joined.values_list(self._as_text, *columns)

    @property
    def up(self) -> bool:
        return self._breaker.fault is None

    def marker(self) -> object:
        """A value that changes when a row is saved or deleted through the models."""
        query = self._marker.objects.using(self._alias).values_list("last_update")
        return self._read(lambda: list(query.all()))

    def versions(self) -> Iterator[list[tuple[str, int]]]:
        """The name and version of every enabled row, a page at a time."""
        query = self._joined.filter(enabled=True).order_by("pk")
        query, last = query.values_list("pk", "name", self._as_text, _COUNTS_FROM), -1
        while page := self._read(partial(_page, query, last)):
            last = page[-1][0]
            yield [(name, version_of(text, since)) for _, name, text, since in page]

    def rows(self, names: Sequence[str], timeout: float = _DEADLINE) -> dict[str, Row]:
        return self._read(partial(self._rows, names), timeout)

    def write_back(self, runs: Mapping[str, LastRun | None], now: float) -> list[str]:
        """Write what django-celery-beat's scheduler would. Returns the names of locked rows."""
        return self._connections.call(partial(self._write_back, runs, now), _DEADLINE)

    def close(self) -> None:
        self._breaker.close()
        self._connections.close()

    def _tasks(self) -> Any:
        return self._model._default_manager.using(self._alias)

    def _read(self, work: Callable[[], T], timeout: float = _DEADLINE) -> T:
        self._breaker.check()
        try:
            return self._connections.call(work, timeout)
        except Unavailable as error:
            raise self._breaker.trip(error) from None

    def _rows(self, names: Sequence[str]) -> dict[str, Row]:
        try:
            found = list(self._whole.filter(name__in=names))
        except (DataError, ValueError, OverflowError) as error:  # A date that Python cannot hold.
            if half := len(names) // 2:
                return self._rows(names[:half]) | self._rows(names[half:])
            query = self._joined.filter(name__in=names)
            readable = query.values_list("id", "name", "task", "enabled", self._as_text)
            return {
                name: Row(
                    pk, name, task, version_of(text, None), enabled=enabled, fault=describe(error)
                )
                for pk, name, task, enabled, text in readable
            }
        rows = (self._row(text, dict(zip(_FIELDS, values, strict=True))) for text, *values in found)
        return {row.name: row for row in rows}

    def _row(self, text: str, values: dict[str, Any]) -> Row:
        timing: tuple[Any, ...] = ()
        for kind, fields in _SCHEDULES.items():
            parts = [values.pop(f"{kind}__{field}") for field in fields]
            if parts[0] is not None and not timing:
                timing = (kind, *parts)
        if timing[:1] == ("crontab",) and not self._zone_aware:
            timing = (*timing[:-1], None)
        version = version_of(text, values["last_run_at"] or values["date_changed"])
        for field in ("start_time", "expires", "last_run_at", "date_changed"):
            if (moment := values[field]) and not moment.tzinfo and field != "date_changed":
                moment = moment.replace(tzinfo=self._naive_zone)
            values[field] = moment and moment.timestamp()
        return Row(version=version, timing=timing, **values)

    def _write_back(self, runs: Mapping[str, LastRun | None], now: float) -> list[str]:
        tasks, features = self._tasks(), connections[self._alias].features
        named = tasks.filter(name__in=list(runs))
        with transaction.atomic(using=self._alias):
            if not features.has_select_for_update:  # SQLite waits for its lock only if asked first.
                tasks.filter(pk=-1).update(enabled=False)
            # Waiting for a row would hold up the rest, and could deadlock the app's transaction.
            free = named.select_for_update(skip_locked=features.has_select_for_update_skip_locked)
            rows = self._rows(list(free.values_list("name", flat=True)))
            changes: dict[tuple[tuple[str, Any], ...], list[str]] = {}
            for name, row in rows.items():
                if change := row.change_after(runs[name], now):
                    changes.setdefault(tuple(change.items()), []).append(name)
            for items, names in changes.items():
                fields: dict[str, Any] = dict(items, date_changed=self._datetime(now, None))
                if at := fields.get("last_run_at"):
                    fields["last_run_at"] = self._datetime(at, self._naive_zone)
                tasks.filter(name__in=names).update(**fields)
        missing = tasks.filter(name__in=[name for name in runs if name not in rows])
        return list(missing.values_list("name", flat=True))

    def _datetime(self, at: float, naive_zone: Any) -> datetime:
        if settings.USE_TZ:
            return datetime.fromtimestamp(at, UTC)
        return datetime.fromtimestamp(at, naive_zone).replace(tzinfo=None)


def _page(query: Any, after: int) -> list[Any]:
    return list(query.filter(pk__gt=after)[:_PAGE])


def _compiled(query: Any, expression: Any) -> Any:
    """`expression` as SQL, for queries that begin with `query` and so have its joins."""
    own = query.query.clone()
    sql, params = own.get_compiler(query.db).compile(expression.resolve_expression(own))
    return RawSQL(sql, params, output_field=TextField())


def _as_text(vendor: str) -> Any:
    """A row and its schedule as one text, which is far quicker to fetch than its columns.

    It leaves out what a run changes, except that a one-off which is enabled again must differ.
    """
    parts = [*_OWN, *_JOINED, Case(When(one_off=True, then=F("date_changed")))]
    texts = [
        Coalesce(Cast(part, TextField()), Value(""), output_field=TextField()) for part in parts
    ]
    if vendor == "mysql":
        return Func(Value("|"), *texts, function="CONCAT_WS", output_field=TextField())
    return Func(*texts, template="%(expressions)s", arg_joiner="||'|'||", output_field=TextField())
