"""What queries and probes share."""

from abc import abstractmethod
from typing import Any

from alerts.alert import Alert
from onebeat.jobs import Timing
from onebeat.settings import Settings
from onebeat.settings.sections import Duration, Severity


class CheckError(Exception):
    """A check could not make sense of what it found."""


class Check(Timing):
    """A `[checks.NAME]` table. Where it gives no severity or window, its alerts' kind does."""

    severity: Severity | None = None
    window: Duration | None = None

    @abstractmethod
    def run(self, name: str, settings: Settings) -> dict[str, Any]:
        """Raise and resolve what is due, and return a few figures."""

    @abstractmethod
    def preview(self, name: str, settings: Settings) -> dict[str, Any]:
        """Look as `run` does, and change nothing."""


def shown(alert: Alert) -> dict[str, Any]:
    """`alert` in a preview."""
    return {field: value for field, value in alert._asdict().items() if value}
