"""Finds the class that a table's `type` names: an entry point, or a dotted path."""

from collections.abc import Iterable
from pkgutil import resolve_name
from typing import Any

from onebeat.errors import SettingsError, describe
from onebeat.settings.sections import suggest


def normalise(written: object) -> str:
    """A `type` as it is looked up. A name is read in any case, and a dotted path as written."""
    name = str(written).strip()
    return name if _is_a_path(name) else name.lower()


def find(group: str, name: str, base: type, place: str, built_in: Iterable[str] = ()) -> Any:
    """The subclass of `base` that `group` has under `name`, or that `name` is the path of."""
    from importlib.metadata import entry_points  # Slow to import, and seldom needed.

    points = {point.name.lower(): point for point in entry_points(group=group)}
    point = points.get(name.lower())
    if not point and not _is_a_path(name):
        known = [*built_in, *points]
        raise SettingsError(
            f"{place}: must be the dotted path of a class, or one of "
            f"{', '.join(known)}{suggest(name, known)}"
        )
    try:
        found = point.load() if point else resolve_name(name)
    except Exception as error:
        raise SettingsError(f"{place}: {name} cannot be loaded: {describe(error)}") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        path = point.value if point else name
        raise SettingsError(f"{place}: {path} is not a subclass of {base.__name__}")
    if missing := sorted(getattr(found, "__abstractmethods__", ())):
        raise SettingsError(f"{place}: {name} must define {', '.join(missing)}")
    return found


def _is_a_path(name: str) -> bool:
    parts = name.replace(":", ".").split(".")
    return len(parts) > 1 and all(part.isidentifier() for part in parts)
