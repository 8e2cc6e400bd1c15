"""One line on standard output for each message."""

import os
import re
from select import select

from alerts.channels import wording
from alerts.channels.channel import Channel, ChannelError
from alerts.message import Message

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class Console(Channel):
    def send(self, message: Message) -> None:
        text = wording.single(message)
        parts = [text.headline, wording.one_line(text.body), text.facts.replace("\n", ", ")]
        line = _CONTROL.sub("\ufffd", " | ".join(filter(None, parts)))
        try:
            if not select([], [1], [], self.timeout)[1]:
                raise ChannelError("standard output: nothing is reading it")
            # To the descriptor: a Celery worker turns sys.stdout into a log that may be muted.
            os.write(1, f"{wording.timestamp(message.accepted_at)} ALERT {line}\n".encode())
        except OSError as error:
            raise ChannelError(f"standard output: {error.strerror}") from None

    def takes(self, event: str) -> bool:
        return True
