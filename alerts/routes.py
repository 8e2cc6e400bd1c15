"""Which channels an alert goes to."""

from fnmatch import fnmatchcase

from alerts.message import Message
from onebeat.settings.model import Route, Settings


def channels_for(message: Message, settings: Settings, avoid: str | None = None) -> list[str]:
    """The channels of every route that matches, else the default ones. Never none."""
    routed = [
        name for route in settings.routes if _matches(route, message) for name in route.channels
    ]
    for names in (routed or settings.default_channels, settings.channels):
        if chosen := [name for name in dict.fromkeys(names) if name != avoid]:
            return chosen
    return list(settings.channels)


def _matches(route: Route, message: Message) -> bool:
    return (
        (not route.kind or any(fnmatchcase(message.kind, kind) for kind in route.kind))
        and (not route.severity or message.severity in route.severity)
        and all(message.labels.get(name) in values for name, values in route.labels.items())
    )
