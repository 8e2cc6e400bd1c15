"""What every channel is, and how it fails."""

import time
from abc import abstractmethod
from collections.abc import Sequence
from contextvars import ContextVar
from typing import ClassVar

from pydantic import Field

from alerts.channels import wording
from alerts.channels.wording import Text
from alerts.message import Message
from onebeat.settings.sections import Duration, Section
from onebeat.threads import within

TIMEOUT = 30.0
"""The default `timeout` of a channel, in seconds."""
_GRACE = 2.0  # Lets a channel that keeps its own deadline report the cause itself.

_deadline: ContextVar[float] = ContextVar("delivery_deadline")


def time_left() -> float:
    """The seconds left to the delivery that this thread is making. Outside one, TIMEOUT."""
    deadline = _deadline.get(None)
    return TIMEOUT if deadline is None else max(deadline - time.monotonic(), 0.0)


class ChannelError(Exception):
    """The message was not accepted. The text goes to the ledger and to pages: no secrets.

    `progress` says what part was done. Later attempts, by any process, get it back as
    `Message.progress`. An error without one leaves the stored progress as it is.
    """

    def __init__(
        self,
        text: str,
        *,
        final: bool = False,
        retry_after: float | None = None,
        progress: str = "",
    ) -> None:
        super().__init__(text)
        self.final = final
        self.retry_after = retry_after
        self.progress = progress


class Channel(Section):
    """A `[channels.NAME]` table that can send. Its methods are called from several threads."""

    pace: ClassVar[float] = 0.0
    """The least time between two messages, in seconds."""
    digests: ClassVar[bool] = False
    """Whether a backlog may go as one message, through `send_digest`."""
    _keeps_deadline: ClassVar[bool] = False
    """Whether `send` surely ends in time, which saves the thread that otherwise watches it."""

    type: str = ""
    timeout: Duration = Field(TIMEOUT, gt=0, le=300)

    @abstractmethod
    def send(self, message: Message) -> None:
        """Return once the service has accepted `message`, or raise ChannelError."""

    def send_digest(self, messages: Sequence[Message]) -> None:
        """Send one message that stands for all of `messages`. Called only if `digests` is set."""
        raise NotImplementedError

    @property
    def interval(self) -> float:
        """The seconds between two messages that are not P0."""
        return self.pace

    @property
    def opens_incidents(self) -> bool:
        """Whether a message stays open at the service until a resolve follows it."""
        return False

    def takes(self, event: str) -> bool:
        """Whether to send messages with this `Message.event`.

        A `send` that knows only firing and resolved would show an acknowledgement as a new alert.
        """
        return event != "acknowledged"

    def deliver(self, messages: Sequence[Message]) -> None:
        """Make one attempt within `timeout`, as a digest if need be. Raises only ChannelError."""
        if self._keeps_deadline:
            return self._attempt(messages)
        try:
            within(self.timeout + _GRACE, lambda: self._attempt(messages))
        except TimeoutError:
            raise ChannelError(f"no answer within {self.timeout:g}s") from None

    def _attempt(self, messages: Sequence[Message]) -> None:
        token = _deadline.set(time.monotonic() + self.timeout)
        try:
            if len(messages) == 1:
                self.send(messages[0])
            else:
                self.send_digest(messages)
        except ChannelError:
            raise
        except (Exception, SystemExit) as error:  # Its text may hold the channel's secrets.
            raise ChannelError(f"the channel's code raised {type(error).__name__}") from None
        finally:
            _deadline.reset(token)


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

    def takes(self, event: str) -> bool:
        return True
