"""Running the rows of django-celery-beat, whose tables remain the truth for them."""

import sys
from collections.abc import Mapping
from typing import Any

from onebeat.jobs.outbox import Outbox, Source


def sources(outbox: Outbox, beat_schedule: Mapping[str, Any]) -> list[Source]:
    """Its source, if this is a Django project that has it in INSTALLED_APPS."""
    if "django_celery_beat.models" not in sys.modules:
        return []
    from onebeat.jobs.django_beat.source import DjangoSchedule

    return [DjangoSchedule(outbox, beat_schedule)]
