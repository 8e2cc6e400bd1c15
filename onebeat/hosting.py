"""Makes a Celery app host Onebeat's tasks, jobs and threads."""

import contextlib
import logging
from typing import TYPE_CHECKING, Any

from onebeat import name_clashes, runtime
from onebeat.errors import SettingsError, Unavailable, exit_on_mistake
from onebeat.parts import parts
from onebeat.settings import Settings

if TYPE_CHECKING:
    from celery import Celery

    from onebeat.jobs import Job

log = logging.getLogger(__name__)


def jobs(settings: Settings) -> "list[Job]":
    """Reconcile and the checks, as the settings describe them."""
    return [job for part in parts() for job in part.jobs(settings)]


def install(app: "Celery[Any]") -> None:
    """Add Onebeat's tasks and jobs to `app`, and its threads to the app's workers and beats.

    Nothing is read until the app is finalised, so this may come before its configuration.
    """
    from celery import signals

    from onebeat.jobs.task import host, prepare_workers
    from onebeat.presence import Presence

    def add_tasks(**_: Any) -> None:
        try:
            prepare_workers(app)
            for part in parts():
                part.install(app)
            for job in jobs(runtime.current().settings):
                host(app, job)
        except SettingsError as error:  # A web process need not have the jobs' secrets.
            log.info("Onebeat's jobs are not registered: %s", error)

    def check_settings(sender: Any, **_: Any) -> None:
        if sender.app is app:
            with exit_on_mistake():
                current = runtime.current()
                jobs(current.settings)
                current.require_stores()
            if clash := name_clashes.notice():
                log.warning("%s", clash)

    def announce_worker(sender: Any, **_: Any) -> None:
        if sender.app is app:
            runtime.current().part(Presence).announce("worker")

    def migrate(sender: Any, **_: Any) -> None:
        """Before the pool forks. A beat does not wait for this: its threads' first use migrates."""
        if sender.app is app:
            with contextlib.suppress(Unavailable):
                runtime.current().ledger.migrate()

    runtime.adopt(app)
    if app.finalized:  # type: ignore[attr-defined]
        add_tasks()
    else:
        app.on_after_finalize.connect(add_tasks, weak=False)
    signals.beat_init.connect(check_settings, weak=False)
    signals.worker_init.connect(check_settings, weak=False)
    signals.worker_init.connect(migrate, weak=False)
    signals.worker_ready.connect(announce_worker, weak=False)
    # A pool's child leaves through os._exit, which runs no exit handler.
    signals.worker_process_shutdown.connect(lambda **_: runtime.close(), weak=False)
