"""What every channel is, and how it fails."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from alerts.channels import wording
from alerts.channels.wording import Text
from alerts.message import Message
from onebeat.settings.sections import Section

TIMEOUT = 8.0
"""The wall time, in seconds, within which a channel returns or raises. A lease outlasts it."""


class ChannelError(Exception):
    """The message was not accepted. The text goes to the ledger and to pages: no secrets."""

    def __init__(self, text: str, *, final: bool = False, retry_after: float | None = None) -> None:
        super().__init__(text)
        self.final = final
        self.retry_after = retry_after


class Channel(Section):
    """A `[channels.NAME]` table that can send. Its methods are called from several threads."""

    pace: ClassVar[float] = 0.0
    """The least time between two messages, in seconds."""
    digests: ClassVar[bool] = False
    """Whether a backlog may go as one message, through `send_digest`."""

    type: str = ""

    @abstractmethod
    def send(self, message: Message) -> None:
        """Return once the service has accepted `message`, or raise ChannelError."""

    def send_digest(self, messages: Sequence[Message]) -> None:
        """Send one message that stands for all of `messages`. Called only if `digests` is set."""
        raise NotImplementedError


class TextChannel(Channel):
    """A channel that people read. It lays out one text, for a message and a digest alike."""

    pace: ClassVar[float] = 1.0
    digests: ClassVar[bool] = True

    @abstractmethod
    def send_text(self, text: Text) -> None:
        """Return once the service has accepted `text`, or raise ChannelError."""

    def send(self, message: Message) -> None:
        self.send_text(wording.single(message))

    def send_digest(self, messages: Sequence[Message]) -> None:
        self.send_text(wording.digest(messages))
