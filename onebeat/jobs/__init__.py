"""Scheduled jobs: each due time is published until it has started, and starts once.

Beat's side reads from `scheduler.py`, and a worker's from `running.py`. Importing this package
loads neither Celery nor SQLAlchemy.
"""

from typing import Any

from onebeat.jobs.job import Job, Window, current_window
from onebeat.jobs.timing import Timing

__all__ = ["Job", "Timing", "Window", "current_window", "run"]


def run(job: Job, force: bool = False) -> dict[str, Any]:
    """Run the current window of `job` here and now, as an operator asks for it."""
    from onebeat.jobs.running import run_job

    return run_job(job, force)
