"""Providers: who knows which sandboxes exist. Found in the entry points `onebeat.providers`."""

from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any

from onebeat.errors import SettingsError, describe
from onebeat.settings import sections
from reconcile.deadline import Deadline
from reconcile.errors import ProviderError
from reconcile.providers.provider import Provider, Sandbox

__all__ = ["Deadline", "Provider", "ProviderError", "Sandbox", "load"]

_PLACE = "reconcile.provider"


def load(table: Mapping[str, Any]) -> Provider:
    """The provider that `table` describes. Its variables have been filled in already."""
    known = {point.name.lower(): point for point in entry_points(group="onebeat.providers")}
    name = str(table.get("type", "")).strip().lower()
    if name not in known:
        raise SettingsError(f"{_PLACE}.type: must be one of {', '.join(sorted(known))}")
    try:
        found = known[name].load()
    except Exception as error:
        raise SettingsError(f"{_PLACE}.type: {name} cannot be loaded: {describe(error)}") from error
    if not (isinstance(found, type) and issubclass(found, Provider)):
        raise SettingsError(f"{_PLACE}.type: {known[name].value} is not a subclass of Provider")
    return sections.validate(found, {**table, "type": name}, _PLACE)
