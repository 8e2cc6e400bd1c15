"""What this package adds to a Celery app: `alerts.dispatch`, the checks, and the sweep."""

from typing import TYPE_CHECKING, Any

from alerts.admission import Admission, admit
from alerts.alert import Alert
from onebeat import runtime
from onebeat.errors import exit_on_mistake
from onebeat.settings import Settings

if TYPE_CHECKING:
    import sqlalchemy as sa
    from celery import Celery, Task

    from onebeat.jobs import Job


def dispatch(task: "Task[Any, Any]", kind: str | None = None, **alert: Any) -> dict[str, Any]:
    """Raise the alert that the keywords describe. With none, deliver what is due."""
    if kind is None and not alert:
        from alerts.delivery.courier import Courier

        runtime.current().part(Courier).wake()
        return {"outcome": "delivering"}
    if kind is None:
        raise TypeError("alerts.dispatch needs a kind")
    # The task's id is the alert's, so a message that is delivered twice is one alert.
    outcome = admit([Alert(kind, **alert, id=task.request.id)])[0]
    return {"outcome": outcome.status, "id": outcome.id} | (
        {"reason": outcome.reason} if outcome.reason else {}
    )


def jobs(settings: Settings) -> "list[Job]":
    from alerts import checks

    return checks.jobs(settings)


def prune(db: "sa.Connection", before: float, limit: int) -> int:
    from alerts import retention

    return retention.prune(db, before, limit)


def install(app: "Celery[Any]") -> None:
    from celery import signals

    from alerts.delivery import wakeup
    from alerts.delivery.standby import Standby
    from onebeat.presence import Presence

    queue = wakeup.queue(runtime.current().settings)
    options: dict[str, Any] = {"acks_late": True, "reject_on_worker_lost": True, "shared": False}
    app.task(name="alerts.dispatch", bind=True, queue=queue, **options)(dispatch)  # type: ignore[no-untyped-call]

    def prepare_worker(instance: Any, **_: Any) -> None:
        if instance.app is app:
            app.amqp.queues.select_add(queue)

    def announce_worker(sender: Any, **_: Any) -> None:
        if sender.app is app:
            from alerts import sweep

            current = runtime.current()
            current.part(Presence).announce("worker")
            if current.settings.channels:
                key_prefix = app.conf.broker_transport_options.get("global_keyprefix", "")
                current.part(Standby).offer("worker", key_prefix)
                sweep.stand_in(current)

    def warm_up(sender: Any, **_: Any) -> None:
        """Before the pool forks, so that no child pays for imports with an alert waiting."""
        if sender.app is app:
            _check_channels()

    def start_sweep(sender: Any, **_: Any) -> None:
        if sender.app is app:
            from alerts.sweep import Sweep

            _check_channels()
            runtime.current().part(Sweep)

    signals.worker_init.connect(warm_up, weak=False)
    signals.celeryd_after_setup.connect(prepare_worker, weak=False)
    signals.worker_ready.connect(announce_worker, weak=False)
    signals.beat_init.connect(start_sweep, weak=False)


def _check_channels() -> None:
    import alerts.delivery.courier
    import alerts.delivery.direct
    import alerts.failures  # noqa: F401

    current = runtime.current()
    if current.settings.channels or current.settings.checks:
        with exit_on_mistake():
            current.part(Admission)
