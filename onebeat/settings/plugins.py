"""Finds the class that a table's `type` names, among a package's entry points."""

from collections.abc import Iterable
from importlib.metadata import entry_points
from typing import Any

from onebeat.errors import SettingsError, describe
from onebeat.settings.sections import suggest


def find(group: str, name: str, base: type, place: str, built_in: Iterable[str] = ()) -> Any:
    """The subclass of `base` that `group` has under `name`."""
    points = {point.name.lower(): point for point in entry_points(group=group)}
    if name not in points:
        known = [*built_in, *points]
        raise SettingsError(f"{place}: must be one of {', '.join(known)}{suggest(name, known)}")
    try:
        found = points[name].load()
    except Exception as error:
        raise SettingsError(f"{place}: {name} cannot be loaded: {describe(error)}") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise SettingsError(f"{place}: {points[name].value} is not a subclass of {base.__name__}")
    return found
