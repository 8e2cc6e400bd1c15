"""What a channel is asked to send."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Message:
    """An alert, or later news of its incident. Its text is within the limits and can be encoded."""

    id: str
    key: str
    kind: str
    subject: str
    severity: str
    title: str
    accepted_at: float
    body: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    resolved: bool = False
    repeats: int = 0
    """How many repeats were held back since the last message with this key."""
    closes: tuple[str, ...] = ()
    """The ids of the P0 messages that this one follows up, oldest first. A pager has opened an
    incident for each, which a resolve ends."""
    count: int = 1
    """How many P0 alerts of this key waited together, and go as this one message."""
    event: str = "firing"
    """Or "reminder", "escalation", "acknowledged", or "update" when a group has gained members.
    `resolved` outranks it."""
    by: str = ""
    """Who acknowledged."""
    started_at: float | None = None
    """When the incident opened."""
    url: str = ""
    """The incident's page."""
    note: str = ""
    """One line to show, such as "flapping", or why the incident was resolved."""
    severities: tuple[str, ...] = ()
    """For a resolve or an acknowledgement, the severities at which the incident was sent."""
    progress: str = ""
    """The last `ChannelError.progress` of this delivery: what earlier attempts got done."""
