"""Which of a pager's incidents a message opens, acknowledges or ends.

A pager merges events by a key, and an event for an open incident pages nobody. So each P0 has a
key of its own, and so has each lesser severity of an alert: a rise then pages, even if someone has
acknowledged the milder incident. The keys follow from the message alone, so any process can end
what another opened.
"""

import time
from collections.abc import Callable
from hashlib import sha256
from typing import Literal

from alerts.channels.channel import ChannelError, time_left
from alerts.message import Message

Action = Literal["trigger", "acknowledge", "resolve"]


def page(message: Message, send: Callable[[Action, str], None], pace: float) -> None:
    """Call `send` with the action and the key, for each incident that `message` concerns."""
    if not message.resolved and message.event != "acknowledged":
        send("trigger", _key_to_trigger(message))
        return

    action: Action = "resolve" if message.resolved else "acknowledge"
    keys = _keys_opened(message)
    # With many incidents, one attempt may not be enough. The next goes on from where it stopped.
    for index in range(int(message.progress or 0), len(keys)):
        try:
            send(action, keys[index])
        except ChannelError as error:
            error.progress = str(index)
            raise
        if len(keys) > 1 and not message.closes:
            # The dispatcher paces messages, and the pager's limit counts events.
            time.sleep(min(pace, time_left() / 2))


def _key_to_trigger(message: Message) -> str:
    if message.severity != "P0":
        return _key(message, message.severity)
    return message.closes[-1] if message.event != "firing" and message.closes else message.id


def _keys_opened(message: Message) -> list[str]:
    severities = sorted(set(message.severities or ("P1", "P2", "P3")) - {"P0"})
    return [*message.closes, *(_key(message, severity) for severity in severities)]


def _key(message: Message, severity: str) -> str:
    """A hash, since an alert's key may be longer than the 255 characters that PagerDuty takes."""
    digest = sha256(message.key.encode()).hexdigest()
    return digest if severity == "P3" else f"{digest}-{severity}"
