"""The Celery task that runs once a window."""

import inspect
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from celery import Task, signals
from celery.exceptions import Ignore

from onebeat import durations, runtime
from onebeat.errors import SettingsError, exit_on_mistake
from onebeat.jobs import entries, rules
from onebeat.jobs.arguments import job_name
from onebeat.jobs.celery_schedules import Aligned
from onebeat.jobs.job import Job, pinned_window
from onebeat.jobs.reconnection import keep_reconnecting
from onebeat.jobs.running import run_window
from onebeat.jobs.schedules import Interval, Schedule, load

__all__ = ["WindowTask", "host", "keep_reconnecting"]

HEADER = "onebeat"
"""Beat names the job, its schedule and the due time, so that a deploy can change any of them."""

_STOCK_BEATS_LEAD = 5.0

if TYPE_CHECKING:
    _Task = Task[Any, Any]
else:
    _Task = Task


class WindowTask(_Task):
    """Runs once for each window of its entry's schedule, however many messages ask for it."""

    safe_to_repeat: bool
    """Whether a window may run again after a failure or a crash, or when Redis cannot be asked."""
    window: Any = None
    """A duration, for a task that has no entry."""
    job: Job | None = None
    """Set on Onebeat's own tasks."""

    @classmethod
    def on_bound(cls, app: Any) -> None:
        if not cls.name:  # A base class, not yet a task.
            return
        if check := getattr(cls, "__header__", None):
            cls.__header__ = staticmethod(  # type: ignore[attr-defined]
                lambda *args, **kwargs: check(*args, **_for_function(app.tasks[cls.name], kwargs))
            )
        keep_reconnecting(app)

    def __call__(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        self.check_options()
        force = kwargs.get("force", False)
        if not isinstance(force, bool):
            raise TypeError("force must be true or false")
        if window := pinned_window.get():
            result = super().__call__(*args, **_for_function(self, kwargs))
            ran = {"outcome": "ran", "window": window.end.isoformat()}
            return ran | ({} if result is None else {"result": result})
        runtime.adopt(self.app)
        headers = self.request.headers or {}
        if woken := headers.get(HEADER):
            name, schedule = woken["job"], load(woken["schedule"])
        else:
            name = self.job_name(args, kwargs)
            schedule = self._schedule_of(name)
            if headers.get("celery_beat_task"):
                _wait_if_early(schedule)

        returned: list[Any] = []
        call = super().__call__

        def work() -> dict[str, Any]:
            try:
                returned.append(call(*args, **_for_function(self, kwargs)))
            except Ignore as ignore:  # How a task says that it has ended with no result.
                returned.append(ignore)
            return {}

        limit = (self.request.timelimit or [None])[0] or self.time_limit
        body = self.job.work if self.job else work
        job = Job(name, schedule, body, self.safe_to_repeat, limit, self.name, (args, kwargs))
        outcome = run_window(job, force=force, woken_for=woken["due"] if woken else None)
        if returned and isinstance(returned[0], Ignore):
            raise returned[0]
        return outcome | ({"result": returned[0]} if returned and returned[0] is not None else {})

    def check_options(self) -> None:
        if not isinstance(getattr(self, "safe_to_repeat", None), bool):
            raise SettingsError(f"{self.name}: a WindowTask needs safe_to_repeat=True or False")
        try:
            _ = self.own_schedule
        except ValueError as error:
            raise SettingsError(f"{self.name}: window: {error}") from None

    @property
    def mode(self) -> str:
        return rules.SAFE if self.safe_to_repeat else rules.UNSAFE

    @cached_property
    def own_schedule(self) -> Schedule | None:
        if self.job:
            return self.job.schedule
        return None if self.window is None else Interval(durations.seconds(self.window))

    def job_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        """The same for a call however it is spelled: by position, by keyword or by default."""
        parameters = self.signature_of_run.parameters
        without_force = {key: value for key, value in kwargs.items() if key != "force"}
        given = {
            name: value
            for name, value in self.signature_of_run.bind(*args, **without_force).arguments.items()
            if name != "force" and value != parameters[name].default
        }
        return job_name(self.name, entries.canonical(given) if given else "")

    @cached_property
    def signature_of_run(self) -> inspect.Signature:
        function = getattr(self, "_orig_run", self.run)  # autoretry_for wraps it
        return inspect.signature(function)

    @cached_property
    def _entries(self) -> dict[str, entries.Entry]:
        return entries.read(self.app, entries.sources(self.app, self.name))

    def _schedule_of(self, name: str) -> Schedule:
        if entry := self._entries.get(name):
            return entry.schedule
        shared = {entry.schedule for entry in self._entries.values()}
        if schedule := self.own_schedule or (shared.pop() if len(shared) == 1 else None):
            return schedule
        raise SettingsError(
            f"{self.name} has no window for these arguments: "
            'give it an entry in beat_schedule, or a window such as window="1m"'
        )


def host(app: Any, job: Job) -> None:
    """Make one of Onebeat's own jobs a task of `app`, with its entry."""

    def run_job() -> None:
        """Run the job's current window. With force, run it again."""

    options = {"base": WindowTask, "safe_to_repeat": job.safe_to_repeat, "job": job}
    options["time_limit"] = job.time_limit
    task = app.task(run_job, name=job.name, shared=False, lazy=False, **options)
    app.add_periodic_task(Aligned(job.schedule), task.s(), name=job.name)


def check_tasks(app: Any) -> None:
    """Raises SettingsError for a WindowTask whose options are wrong."""
    for task in app.tasks.values():
        if isinstance(task, WindowTask):
            task.check_options()


@signals.worker_init.connect
def _refuse_to_start(sender: Any, **_: Any) -> None:
    with exit_on_mistake():
        check_tasks(sender.app)


def _for_function(task: WindowTask, kwargs: dict[str, Any]) -> dict[str, Any]:
    if "force" in task.signature_of_run.parameters:
        return kwargs
    return {key: value for key, value in kwargs.items() if key != "force"}


def _wait_if_early(schedule: Schedule) -> None:
    """Stock beat sends once, by its own clock. If that runs fast, the window would be lost."""
    now = runtime.current().redis.fresh_now()
    coming = schedule.after(now)
    if coming - now <= min(_STOCK_BEATS_LEAD, (coming - schedule.due(now)) / 10):
        time.sleep(coming - now + 0.01)
