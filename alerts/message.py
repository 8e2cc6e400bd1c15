"""What a channel is asked to send."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Message:
    """An accepted alert or its resolve. Its text is within the limits and can be encoded."""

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
    """For a resolve, the ids of the P0 alerts that it ends. Each may be an incident of its own."""
