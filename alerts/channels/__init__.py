"""Channels: where messages go. One small class for each service."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, cast

from alerts.channels.channel import TIMEOUT, Channel, ChannelError, TextChannel
from alerts.channels.wording import Text
from onebeat.errors import SettingsError
from onebeat.settings import plugins, sections

__all__ = ["TIMEOUT", "Channel", "ChannelError", "Text", "TextChannel", "load"]

_BUILT_IN = {
    "apprise": "Apprise",
    "console": "Console",
    "discord": "Discord",
    "email": "Email",
    "pagerduty": "PagerDuty",
    "slack": "Slack",
    "telegram": "Telegram",
    "webhook": "Webhook",
}


def load(tables: Mapping[str, Any]) -> dict[str, Channel]:
    """A channel for each `[channels.NAME]`. Imports only the types in use."""
    return {name: _load(table, f"channels.{name}") for name, table in tables.items()}


def _load(table: object, place: str) -> Channel:
    if not isinstance(table, Mapping):
        raise SettingsError(f"{place}: must be a table, such as [channels.ops]")
    if "type" not in table:
        raise SettingsError(f"{place}.type: is required; write one of {', '.join(_BUILT_IN)}")
    name = plugins.normalise(sections.expand(table["type"], f"{place}.type"))
    return sections.parse(_find(name, f"{place}.type"), {**table, "type": name}, place)


def _find(name: str, place: str) -> type[Channel]:
    if name in _BUILT_IN:
        return cast(type[Channel], getattr(import_module(f"{__name__}.{name}"), _BUILT_IN[name]))
    return cast(type[Channel], plugins.find("onebeat.channels", name, Channel, place, _BUILT_IN))
