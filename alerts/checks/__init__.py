"""Checks: jobs that look for trouble, with a query or a probe, and raise what they find."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from alerts import conditions
from alerts.alert import LONGEST_KIND, Alert, key_of
from alerts.checks.blindness import FAILED
from alerts.checks.check import Check, CheckError
from onebeat.errors import SettingsError, Unreachable, describe
from onebeat.jobs import Job
from onebeat.settings import Settings, sections

__all__ = ["CheckError", "jobs", "verify"]


def jobs(settings: Settings) -> list[Job]:
    """A job named checks.NAME for each `[checks.NAME]`."""
    checks = {name: _load(settings, name) for name in settings.checks}
    return [
        Job(f"checks.{name}", check.schedule(), partial(_run, check, name, settings))
        for name, check in checks.items()
    ]


def verify(settings: Settings, name: str) -> dict[str, Any]:
    """Try a check, and raise no alert. The result holds the first `alerts` that it found.

    Raises what a run would: SettingsError, `Unavailable` or CheckError.
    """
    if name not in settings.checks:
        hint = sections.suggest(name, list(settings.checks))
        raise SettingsError(f"checks: there is no check named {name!r:.60}{hint}")
    return _load(settings, name).preview(name, settings)


def _run(check: Check, name: str, settings: Settings) -> dict[str, Any]:
    """Run a check. One that cannot look must not pass for one that found nothing."""
    try:
        figures = check.run(name, settings)
    except Unreachable:  # One alert stands for every job that needs that database.
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, CheckError) else describe(error)
        conditions.report(Alert(FAILED, name, f"The check {name} is failing", cause))
        raise
    conditions.recover([key_of(FAILED, name)])
    return figures


def _load(settings: Settings, name: str) -> Check:
    place, table = f"checks.{name}", settings.checks[name]
    if not (0 < len(name) <= LONGEST_KIND and name.isprintable()):
        raise SettingsError(f"checks: a name must be 1 to {LONGEST_KIND} printable characters")
    check = sections.parse(_type_of(table, place), table, place)
    if "query" in table:
        settings.require_app_database(f"the query of {place}")
    return check


def _type_of(table: Mapping[str, Any], place: str) -> type[Check]:
    if ("query" in table) == ("url" in table):
        raise SettingsError(f"{place}: needs either a query or, for a probe, a url")
    if "query" in table:
        from alerts.checks.query import Query

        return Query

    from alerts.checks.probe import Probe

    return Probe
