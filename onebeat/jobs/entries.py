"""An app's `beat_schedule` as jobs."""

import json
import pickle
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from celery.beat import BeatLazyFunc, ScheduleEntry
from celery.schedules import crontab
from kombu.utils.json import JSONEncoder

from onebeat.errors import SettingsError
from onebeat.jobs.arguments import job_name
from onebeat.jobs.celery_schedules import Aligned, translate
from onebeat.jobs.model import PLAIN, SAFE, JobState
from onebeat.jobs.schedules import Interval, Schedule, Several

_SHORTEST_CATCH_UP = 1.0


@dataclass(frozen=True, repr=False)
class Entry:
    """A job as its source describes it."""

    job: str
    """The job's identity."""
    name: str
    """The job's name in this entry. It differs from `job` after a rename."""
    label: str
    """The entry's name, unless that holds its arguments."""
    task: str
    mode: str
    schedule: Schedule
    catch_up: float | None
    """How long after its due time a run may still be recorded."""
    definition: Any
    """Like Celery's ScheduleEntry: it has a name, a schedule, args, kwargs and options."""
    source: str
    payload: str | None = None
    """Kept with each pending run, for a source whose entry may be gone before the run starts."""

    @property
    def starts_at_once(self) -> bool:
        return self.mode == SAFE and isinstance(self.schedule, Interval)

    def new_job(self, since: float | None) -> JobState:
        return JobState(
            self.job,
            self.task,
            self.schedule.text,
            self.mode,
            self.label,
            since,
            source=self.source,
        )


def source_name(app: Any) -> str:
    """With the app's name, so that no beat retires the jobs of another app in the same ledger."""
    return f"beat_schedule of {app.main}"


def hosted(app: Any) -> dict[str, Any]:
    """Entries for Onebeat's own jobs, which an assignment to `beat_schedule` may have dropped."""
    return {
        name: ScheduleEntry(name, name, schedule=Aligned(task.job.schedule), app=app)
        for name, task in app.tasks.items()
        if hasattr(task, "job_name") and task.job
    }


def definitions(app: Any, task: str | None = None) -> dict[str, Any]:
    """The app's entries as Celery reads them: all, or those of one task."""
    found = {}
    for name, given in app.conf.beat_schedule.items():
        with _naming(name, given):
            if task in (None, given["task"]):
                _check(given)
                found[name] = ScheduleEntry(**{**given, "name": name, "app": app})
    return found


def read(app: Any, given: Mapping[str, Any]) -> dict[str, Entry]:
    """One entry for each job. Raises SettingsError for one that cannot be supported."""
    entries: dict[str, Entry] = {}
    for name, definition in given.items():
        with _naming(name, vars(definition)):
            entry = _entry(app, str(name), definition)
            if twin := entries.get(entry.job):
                entry = _merged(twin, entry)
            entries[entry.job] = entry
    return entries


def canonical(arguments: object) -> str:
    """The arguments as text that is the same on every replica, and after a trip through JSON."""
    return json.dumps(json.loads(json.dumps(arguments, default=_spell)), sort_keys=True)


def _check(given: Mapping[str, Any]) -> None:
    if isinstance(given["schedule"], str):
        raise ValueError("a schedule is seconds, a timedelta, crontab or solar")
    if not isinstance(given.get("args") or (), Iterable):
        raise ValueError("args must be a list; a tuple of one needs its comma, as in (5,)")
    if "enabled" in given:
        raise ValueError("remove 'enabled'; `onebeat pause` stops an entry")


def _spell(value: Any) -> Any:
    if isinstance(value, BeatLazyFunc):
        lazy = vars(value)
        return getattr(lazy["_func"], "__qualname__", ""), lazy["_func_params"]
    if isinstance(value, set | frozenset):
        return sorted(map(canonical, value))
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    try:
        return JSONEncoder().default(value)
    except TypeError:  # The app's serializer is pickle.
        return pickle.dumps(value, protocol=5).hex()


def _entry(app: Any, name: str, definition: Any) -> Entry:
    schedule = translate(definition.schedule)
    task = app.tasks.get(definition.task)
    label = _label(name, definition.task)
    if hasattr(task, "job_name"):
        job, mode = task.job_name(definition.args or (), definition.kwargs), task.mode
        if task.own_schedule not in (None, schedule):
            raise ValueError(
                f"it is due {schedule.words}, but the window of {task.name} is "
                f"{task.own_schedule.words}"
            )
    else:
        arguments = "" if label else canonical([definition.args, definition.kwargs])
        job, mode = job_name(label or definition.task, arguments), PLAIN
        # Only the workers may know that it is a WindowTask, whose claim bears the task's name.
        if task is None and job == definition.task:
            job += " (sent)"
    catch_up = _catch_up(app, definition)
    return Entry(
        job, job, label, definition.task, mode, schedule, catch_up, definition, source_name(app)
    )


def _merged(first: Entry, second: Entry) -> Entry:
    if PLAIN in (first.mode, second.mode):
        raise ValueError(f"another job is named {first.job}; rename the entry")
    if first.schedule == second.schedule:
        return first
    parts = first.schedule.parts if isinstance(first.schedule, Several) else (first.schedule.text,)
    return replace(first, schedule=Several(tuple(sorted({*parts, second.schedule.text}))))


def _catch_up(app: Any, definition: Any) -> float | None:
    expires = definition.options.get("expires")
    bounds = [expires] if isinstance(expires, int | float) else []
    if (
        isinstance(definition.schedule, crontab)
        and app.conf.beat_cron_starting_deadline is not None
    ):
        bounds.append(app.conf.beat_cron_starting_deadline)
    return float(max(min(bounds), _SHORTEST_CATCH_UP)) if bounds else None


def _label(name: str, task: str) -> str:
    """`add_periodic_task` names an entry after the call, arguments and all, unless given a name."""
    is_a_call = f"{task}(" in name or (task.startswith("celery.") and "(" in name)  # A chain too.
    return "" if is_a_call else name


@contextmanager
def _naming(name: object, given: Any) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        task = given.get("task") if isinstance(given, Mapping) else None
        cause = f"it needs a {error}" if isinstance(error, KeyError) else error
        shown = _label(str(name), str(task)) or task
        raise SettingsError(f"beat_schedule entry {shown!r}: {cause}") from None
