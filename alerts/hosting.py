"""What this package adds to a Celery app: `alerts.dispatch`, the checks, and the dispatchers."""

from typing import TYPE_CHECKING, Any

from alerts import pipeline, task_queue
from alerts.alert import Alert
from onebeat import runtime
from onebeat.errors import exit_on_mistake
from onebeat.settings import Settings

if TYPE_CHECKING:
    import sqlalchemy as sa
    from celery import Celery, Task

    from onebeat.jobs import Job

_RETRY_IN = 2


def dispatch(task: "Task[Any, Any]", kind: str, **alert: Any) -> dict[str, Any]:
    """Raise the alert that the keywords describe."""
    from celery.exceptions import Reject

    from alerts.outbox import Outbox

    # The task's id is the alert's, so a message that is delivered twice is one alert.
    [outcome] = pipeline.admit([Alert(kind, **alert, id=task.request.id)])
    is_committed = outcome.status == "silenced" or (
        outcome.status == "accepted" and not outcome.reason
    )
    is_own = outcome.id == task.request.id and not (is_committed or task.request.is_eager)
    # Until the alert is in the ledger or delivered, the message is its only safe copy.
    if is_own and not runtime.current().part(Outbox).is_safe(str(outcome.id)):
        try:
            raise task.retry(countdown=_RETRY_IN)
        except Reject as error:  # The broker took no retry, and Celery would drop the message.
            raise Reject(str(error), requeue=True) from None
    return {"outcome": outcome.status, "id": outcome.id} | (
        {"reason": outcome.reason} if outcome.reason else {}
    )


def jobs(settings: Settings) -> "list[Job]":
    from alerts import checks

    return checks.jobs(settings)


def prune(db: "sa.Connection", before: float, limit: int) -> int:
    from alerts.store import retention

    return retention.prune(db, before, limit)


def install(app: "Celery[Any]") -> None:
    from celery import signals

    queue = task_queue.name(app, runtime.current().settings)
    options: dict[str, Any] = {"acks_late": True, "reject_on_worker_lost": True, "shared": False}
    task: Any = app.task(dispatch, name="alerts.dispatch", bind=True, max_retries=None, **options)  # type: ignore[call-overload]
    task.queue = queue  # As an option of the decorator, Celery warns that it is deprecated.

    def prepare_worker(instance: Any, **_: Any) -> None:
        if instance.app is app:
            task_queue.consume(app, runtime.current().settings)

    def warm_up(sender: Any, **_: Any) -> None:
        """Before the pool forks, so that no child pays for imports with an alert waiting."""
        if sender.app is app:
            _check_channels()

    def start_in_worker(sender: Any, **_: Any) -> None:
        if sender.app is app:
            from alerts import background

            background.start_in_worker(runtime.current())

    def start_in_beat(sender: Any, **_: Any) -> None:
        if sender.app is app:
            from alerts import background

            _check_channels()
            background.start_in_beat(runtime.current())

    signals.worker_init.connect(warm_up, weak=False)
    signals.celeryd_after_setup.connect(prepare_worker, weak=False)
    signals.worker_ready.connect(start_in_worker, weak=False)
    signals.beat_init.connect(start_in_beat, weak=False)


def _check_channels() -> None:
    from alerts import background, recurring  # noqa: F401

    current = runtime.current()
    if current.settings.channels or current.settings.checks:
        with exit_on_mistake():
            current.part(pipeline.Pipeline)
            recurring.load(current.settings)
