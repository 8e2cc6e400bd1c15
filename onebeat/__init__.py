"""Jobs run once across replicas: the scheduler, the task base, and the stores beneath them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from onebeat.errors import SettingsError

if TYPE_CHECKING:
    from onebeat.hosting import install
    from onebeat.jobs import current_window
    from onebeat.jobs.scheduler import Scheduler
    from onebeat.jobs.task import WindowTask
    from onebeat.scheduling import Entry, schedule, schedule_many, unschedule

__all__ = [
    "Entry",
    "Scheduler",
    "SettingsError",
    "WindowTask",
    "current_window",
    "install",
    "schedule",
    "schedule_many",
    "unschedule",
]

# Imported on first use, so that raising an alert does not wait for Celery.
_HOMES = {
    "Scheduler": "onebeat.jobs.scheduler",
    "WindowTask": "onebeat.jobs.task",
    "current_window": "onebeat.jobs",
    "install": "onebeat.hosting",
    **dict.fromkeys(("Entry", "schedule", "schedule_many", "unschedule"), "onebeat.scheduling"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'onebeat' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
