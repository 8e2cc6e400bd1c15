"""Copying the entries that RedBeat has saved in Redis. Nothing there is changed."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone
from functools import partial
from typing import Any

import sqlalchemy as sa
from celery import schedules as celery

from onebeat import durations, runtime, scheduling
from onebeat.batches import batched
from onebeat.errors import SettingsError
from onebeat.jobs import records, stored, stored_edits, zones
from onebeat.jobs.celery_schedules import translate
from onebeat.jobs.new_entry import Entry
from onebeat.jobs.schedules import Interval, Schedule, Shifted
from onebeat.jobs.stored import Row
from onebeat.redis_client import Redis

Progress = Callable[[str, int, int | None], None]

_PAGE = 500


@dataclass
class Imported:
    copied: int = 0
    paused: list[str] = field(default_factory=list)
    """Copied, and paused because RedBeat has them disabled."""
    static: list[str] = field(default_factory=list)
    """Left, since they come from `beat_schedule`."""
    refused: dict[str, str] = field(default_factory=dict)
    """Why each of these cannot be taken."""


def copy(redis: Redis, prefix: str, app: Any, progress: Progress | None = None) -> Imported:
    """`app` gives the time zone of the crontabs. With none, a crontab raises SettingsError."""
    result, rows, now = Imported(), {}, redis.fresh_now()
    statics = {_text(name) for name in redis.call("SMEMBERS", f"{prefix}:statics")}
    statics.add("celery.backend_cleanup")  # Every beat adds this one by itself.
    total = redis.call("ZCARD", f"{prefix}:schedule")
    for done, (name, definition, meta) in enumerate(_saved(redis, prefix), 1):
        if name in statics:
            result.static.append(name)
            continue
        try:
            rows[name], enabled = _read(name, definition, meta, app, now)
            result.paused += [name] * (not enabled)
        except SettingsError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError, celery.ParseException) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
            result.refused[name] = cause.removeprefix(f"entry {name!r:.80}: ")
        if progress and done % _PAGE == 0:
            progress("Reading", done, total)

    ledger = runtime.current().ledger
    for names in batched(list(rows), _PAGE):
        for name, source in ledger.read(partial(stored_edits.of_others, names=names)).items():
            result.refused[name] = f"that name belongs to an entry from {source}"
            del rows[name]
    result.paused = sorted(rows.keys() & result.paused)
    put = partial(_put, disabled=frozenset(result.paused))
    for stored_now in scheduling.store(list(rows.values()), put):
        result.copied += stored_now
        if progress:
            progress("Storing", result.copied, len(rows))
    return result


def _saved(redis: Redis, prefix: str) -> Iterator[tuple[str, Any, Any]]:
    """A scan, because a RedBeat that is still running reorders the set."""
    cursor, seen = None, set[str]()
    while cursor != 0:
        cursor, scored = redis.call("ZSCAN", f"{prefix}:schedule", cursor or 0, "COUNT", _PAGE)
        cursor, keys = int(cursor), sorted(set(map(_text, scored[::2])) - seen)
        seen.update(keys)
        asks = [("HMGET", key, "definition", "meta") for key in keys]
        for key, (definition, meta) in zip(keys, redis.call_all(asks) if asks else (), strict=True):
            if definition:  # RedBeat, too, takes a key without one for deleted.
                yield key.removeprefix(prefix), definition, meta


def _read(name: str, definition: Any, meta: Any, app: Any, now: float) -> tuple[Row, bool]:
    given = json.loads(definition, object_hook=_with_datetimes)
    last_run = json.loads(meta or "{}", object_hook=_with_datetimes).get("last_run_at")
    last_due = last_run and last_run.timestamp()
    schedule = _schedule(given["schedule"], app, last_due or now)
    call = {part: given.get(part) for part in ("args", "kwargs", "options")}
    row = Entry(name, given["task"], every=1, **call).row
    row = row._replace(schedule=schedule.text, last_due=last_due)
    # RedBeat sends at once what has never run.
    next_due = row.due_after(last_due) if last_due else schedule.due(now)
    return row._replace(next_due=next_due), given.get("enabled", True)


def _schedule(given: dict[str, Any], app: Any, last_run: float) -> Schedule:
    kind = given.pop("__type__")
    if kind == "interval" and not given["relative"]:  # It goes on counting from its last run.
        every = Interval(durations.seconds(given["every"]))
        return Shifted(every.text, int(last_run * 1000) % round(every.seconds * 1000) / 1000)
    if kind not in ("interval", "crontab"):
        raise ValueError(f"its schedule is an {kind}, and only intervals and crontabs are taken")
    if app is None:
        raise SettingsError("RedBeat's crontabs are in your app's time zone; give -A or --timezone")
    if kind == "crontab":
        return translate(celery.crontab(**given, app=app))
    return translate(celery.schedule(given["every"], relative=True, app=app))


def _with_datetimes(value: dict[str, Any]) -> Any:
    if value.get("__type__") != "datetime":
        return value
    zone = value.pop("timezone", "UTC")
    del value["__type__"]
    if isinstance(zone, str):
        return datetime(**value, tzinfo=UTC if zone == "UTC" else zones.named(zone))
    return datetime(**value, tzinfo=timezone(timedelta(seconds=zone)))


def _put(db: sa.Connection, rows: Sequence[Row], now: float, disabled: frozenset[str]) -> None:
    # Where RedBeat has gone on since an earlier import, what was due then has run.
    old = stored.lock(db, (row.name for row in rows))
    behind = (r for r in rows if r.name in old and (old[r.name].last_due or 0) < (r.last_due or 0))
    stored.delete(db, [row.name for row in behind])
    stored_edits.put(db, rows, now)
    off = [row._replace(changed_at=now).new_job() for row in rows if row.name in disabled]
    jobs = records.lock_or_add(db, off).values()
    records.update(db, ((job, job._replace(paused=True)) for job in jobs))


def _text(value: bytes | str) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
