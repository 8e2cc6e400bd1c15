"""Trials of an app's scheduler and its `beat_schedule`."""

from typing import Any

from onebeat.settings.sections import suggest
from onebeat_ops.doctor.trials import Concern

_REMEDY = 'Set beat_scheduler = "onebeat:Scheduler".'


def scheduler(app: Any) -> str:
    from kombu.utils.imports import symbol_by_name

    from onebeat.jobs.scheduler import Scheduler

    name = app.conf.beat_scheduler
    try:
        found = symbol_by_name(name)
    except (ImportError, AttributeError, ValueError):
        # A bare word is an entry point's name, as in "django".
        grave = any(mark in str(name) for mark in ".:")
        raise Concern(f"{name!r:.80} names no class", _REMEDY, grave) from None
    if not (isinstance(found, type) and issubclass(found, Scheduler)):
        raise Concern(f"{name!r:.80} is not Onebeat's, so its runs are not watched", _REMEDY)
    return "it is Onebeat's"


def entries(app: Any) -> str:
    """Raises the SettingsError with which beat would refuse to start."""
    from onebeat.jobs.entries import definitions, read
    from onebeat.jobs.task import check_tasks

    app.loader.import_default_modules()
    check_tasks(app)
    found = read(app, definitions(app)).values()
    if unknown := [entry for entry in found if entry.task not in app.tasks]:
        raise Concern(
            "; ".join(
                f"the app has no task named {entry.task!r:.80}{suggest(entry.task, [*app.tasks])}"
                for entry in unknown[:5]
            ),
            "Correct the entry's task, unless it belongs to another app's workers.",
        )
    return f"each entry is valid, and names a task of the app ({len(found):,} in all)"
