"""The Celery task that runs once a window."""

import inspect
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from celery import Task, signals

from onebeat import durations, runtime
from onebeat.errors import SettingsError, Unavailable, exit_on_mistake
from onebeat.jobs import entries, records
from onebeat.jobs.arguments import job_name
from onebeat.jobs.celery_schedules import Aligned
from onebeat.jobs.job import Job, pinned_window
from onebeat.jobs.model import HEADER, PLAIN, SAFE, UNSAFE, JobState, Skip, Start, Ticket
from onebeat.jobs.publishing import WAKE_UP_HEADER
from onebeat.jobs.running import Attempt, as_result, current_attempt, new_token, run_once
from onebeat.jobs.schedules import Interval, Schedule, load
from onebeat.jobs.worker import prepare_workers
from onebeat.redis_client import DEADLINE

__all__ = ["WindowTask", "host", "prepare_workers"]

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
        prepare_workers(app)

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
        if not (self.safe_to_repeat or runtime.current().redis.configured):
            raise SettingsError(
                f"{self.name} needs Redis to claim its window; "
                "in a unit test, call it inside onebeat.testing.window(start, end)"
            )
        request, call, returned = self.request, super().__call__, []

        def work() -> dict[str, Any]:
            returned.append(call(*args, **_for_function(self, kwargs)))
            return {}

        def perform(attempt: Attempt) -> dict[str, Any]:
            if not request.called_directly:
                ticket = attempt.ticket_for_retries().dumps()
                request.headers = {**(request.headers or {}), HEADER: ticket}
            limit = (request.timelimit or [None])[0] or self.time_limit
            body, schedule = (
                self.job.work if self.job else work,
                load(attempt.start.ticket.schedule),
            )
            job = Job(self.name, schedule, body, time_limit=limit, arguments=(args, kwargs))
            result = attempt.perform(job)
            return result | (
                {"result": returned[0]} if returned and returned[0] is not None else {}
            )

        if attempt := self._claimed_by_the_worker(args, kwargs):
            return perform(attempt)
        start = self._start_for(args, kwargs, force)
        answer = start if isinstance(start, Skip) else run_once(start, perform)
        if isinstance(answer, Skip) and not request.called_directly:
            request.callbacks = None  # A link follows a real run only.
        return as_result(answer)

    def delay_on_commit(self, *args: Any, **kwargs: Any) -> None:
        """As on the base class that Celery gives a Django project's tasks, which this replaces."""
        self.apply_async_on_commit(args, kwargs)

    def apply_async_on_commit(self, *args: Any, **options: Any) -> None:
        on_commit = import_module("django.db.transaction").on_commit
        on_commit(partial(self.apply_async, *args, **options))

    def check_options(self) -> None:
        if not isinstance(getattr(self, "safe_to_repeat", None), bool):
            raise SettingsError(f"{self.name}: a WindowTask needs safe_to_repeat=True or False")
        try:
            _ = self.own_schedule
        except ValueError as error:
            raise SettingsError(f"{self.name}: window: {error}") from None

    @property
    def mode(self) -> str:
        return SAFE if self.safe_to_repeat else UNSAFE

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
        return entries.read(self.app, entries.definitions(self.app, self.name))

    def _claimed_by_the_worker(self, args: Any, kwargs: Any) -> Attempt | None:
        """The run that this very call belongs to, if its message had a ticket."""
        attempt = current_attempt.get()
        if not attempt or attempt.performed or attempt.start.ticket.task != self.name:
            return None
        if attempt.start.ticket.mode == PLAIN:
            # Beat takes it for a plain task. Unless a deploy is changing that, the job is another.
            with suppress(Unavailable):
                known = _known_as(self.job_name(args, kwargs))
                return attempt if known and known.name == attempt.start.ticket.job else None
            return None
        return attempt

    def _start_for(self, args: Any, kwargs: Any, force: bool) -> Start | Skip:
        """For a call that no worker has claimed: by hand, by another beat, or inside beat."""
        request, headers = self.request, self.request.headers or {}
        start = Start(Ticket("", "", "", "", 0), new_token(), worker=request.hostname)
        if request.is_eager and HEADER in headers:
            return start._replace(ticket=Ticket.loads(headers[HEADER]), retries=request.retries)
        if woken := headers.get(WAKE_UP_HEADER):
            name, schedule, due = woken["job"], load(woken["schedule"]), woken["due"]
        else:
            name, due = self.job_name(args, kwargs), 0
            schedule = self._schedule_of(name)
            if headers.get("celery_beat_task"):
                _wait_if_early(schedule)
        try:
            known = _known_as(name)
        except Unavailable as error:
            if not self.safe_to_repeat:
                return Skip(str(error))
            known = None
        name = known.name if known else name
        ticket = Ticket(name, self.name, schedule.text, self.mode, due, force=force)
        if known and known.mode == PLAIN and not woken and headers.get("celery_beat_task"):
            # A beat from before the task became a WindowTask has published its latest due time.
            ticket = ticket._replace(mode=PLAIN, due=known.due, start=known.start)
        return start._replace(ticket=ticket)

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


def _known_as(name: str) -> JobState | None:
    return runtime.current().ledger.read(lambda db: records.job_named(db, name), DEADLINE)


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
