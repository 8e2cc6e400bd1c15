"""The packages built on this one, found by their entry points so that imports point one way."""

from importlib.metadata import entry_points
from types import ModuleType

from onebeat import name_clashes


def parts() -> list[ModuleType]:
    """Each has `jobs`, `install` and `prune`."""
    hidden = name_clashes.hidden()
    return [one.load() for one in entry_points(group="onebeat.parts") if one.name not in hidden]
