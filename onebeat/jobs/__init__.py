"""Jobs that run once a window. Nothing here imports Celery or SQLAlchemy until it is used."""

from onebeat.jobs.job import Job, Window, current_window
from onebeat.jobs.running import run
from onebeat.jobs.timing import Timing

__all__ = ["Job", "Timing", "Window", "current_window", "run"]
