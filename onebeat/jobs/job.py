"""A job, and the window that it is running for."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from onebeat.jobs.schedules import Schedule


@dataclass(frozen=True, repr=False)
class Job:
    name: str
    schedule: Schedule
    work: Callable[[], dict[str, Any]]
    """Returns a few JSON figures, which the ledger keeps."""
    safe_to_repeat: bool = True
    time_limit: float | None = 1800.0
    task: str = ""
    """The Celery task that does the work, where that is not `name`."""
    arguments: object = None
    """They may be secret, so they are struck from the text of an error."""


@dataclass(frozen=True)
class Window:
    """From the due time of the last run that started to this run's, in UTC."""

    start: datetime
    end: datetime


running_window: ContextVar[Window] = ContextVar("onebeat_window")
pinned_window: ContextVar[Window | None] = ContextVar("onebeat_pinned_window", default=None)
"""Set by `onebeat.testing.window`, inside which a task claims and records nothing."""


def current_window() -> Window:
    """The span of time that the running job answers for. Spans neither overlap nor leave gaps."""
    try:
        return running_window.get()
    except LookupError:
        raise RuntimeError(
            "current_window() works only inside a task with base=onebeat.WindowTask"
        ) from None
