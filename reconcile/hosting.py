"""What reconcile adds to a Celery app. Light to import: a pass's modules load when one runs."""

from typing import TYPE_CHECKING, Any

from alerts.checks import blindness
from onebeat.jobs import Job
from onebeat.settings import Settings
from reconcile import settings as reconcile_settings

if TYPE_CHECKING:
    from celery import Celery
    from sqlalchemy import Connection

    from reconcile.passes import Progress

# A task's result is shown cut at about a thousand characters.
_SHOWN = 8
_WIDTH = 80
# The job's time limit lies this far past the pass's timeout, whose error says more.
_GRACE = 120.0


def jobs(settings: Settings) -> list[Job]:
    return [] if settings.reconcile is None else [job(settings)]


def job(settings: Settings, progress: "Progress | None" = None) -> Job:
    from reconcile import providers

    own = reconcile_settings.read(settings)
    providers.load(own.provider)  # So that a mistake is found at start.

    def work() -> dict[str, Any]:
        from reconcile import passes

        with blindness.watching(settings):
            return passes.run(progress).summary()

    return Job("reconcile.run", own.schedule(), work, time_limit=own.timeout + _GRACE)


def install(app: "Celery[Any]") -> None:
    # A task of its own, because Flower ignores a misplaced `dry_run` and the pass would write.
    @app.task(name="reconcile.preview", shared=False)
    def preview() -> dict[str, Any]:
        """Show what reconcile would change now, and write nothing."""
        from reconcile import passes

        report = passes.preview()
        first = [str(change)[-_WIDTH:] for change in report.changes[:_SHOWN]]
        return {"outcome": "previewed", **report.summary(), "changes": first}


def prune(db: "Connection", before: float, limit: int) -> int:
    from reconcile import records

    return records.prune(db, before, limit)
