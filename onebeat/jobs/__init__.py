"""Jobs that run once a window. Nothing here imports Celery or SQLAlchemy until it is used."""

from typing import TYPE_CHECKING

from onebeat.jobs.job import Job, Window, current_window
from onebeat.jobs.running import run
from onebeat.jobs.timing import Timing

if TYPE_CHECKING:
    from sqlalchemy import Connection

__all__ = ["Job", "Timing", "Window", "current_window", "prune", "run"]


def prune(db: "Connection", before: float, limit: int) -> int:
    from onebeat.jobs import report

    return report.prune(db, before, limit)
