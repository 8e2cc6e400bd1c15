"""Providers: who knows which sandboxes exist. Found in the entry points `onebeat.providers`."""

from collections.abc import Mapping
from typing import Any

from onebeat.settings import plugins, sections
from reconcile.deadline import Deadline
from reconcile.errors import ProviderError
from reconcile.providers.provider import Provider, Sandbox

__all__ = ["Deadline", "Provider", "ProviderError", "Sandbox", "load"]

_PLACE = "reconcile.provider"


def load(table: Mapping[str, Any]) -> Provider:
    """The provider that `table` describes. Its variables have been filled in already."""
    name = plugins.normalise(table.get("type", ""))
    found: type[Provider] = plugins.find("onebeat.providers", name, Provider, f"{_PLACE}.type")
    return sections.validate(found, {**table, "type": name}, _PLACE)
