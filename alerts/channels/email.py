"""Email, through an SMTP server."""

import logging
import smtplib
import socket
import ssl
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from email.errors import MessageError
from email.headerregistry import Address
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate
from hashlib import sha256
from typing import ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from alerts.channels import wording
from alerts.channels.channel import Channel, ChannelError
from alerts.message import Message
from onebeat.settings.sections import OneOrMore
from onebeat.threads import within

log = logging.getLogger(__name__)

_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_SUBJECT = 200
_Replies = Mapping[str, tuple[int, bytes | str]]


class Email(Channel):
    pace: ClassVar[float] = 1.0
    digests: ClassVar[bool] = True

    host: str
    port: int | None = Field(None, ge=1, le=65535)
    security: Literal["starttls", "tls", "none"] | None = None
    username: str = ""
    password: str = ""
    sender: str = Field(alias="from")
    to: OneOrMore[str] = Field(min_length=1)

    @field_validator("host")
    @classmethod
    def _is_a_host(cls, host: str) -> str:
        if not host or "/" in host or "@" in host or host.count(":") == 1:
            raise ValueError("must be a name alone, such as smtp.example.com; `port` is a key")
        return host

    @field_validator("security", mode="before")
    @classmethod
    def _in_any_case(cls, security: object) -> str:
        return str(security).lower()

    @field_validator("sender", "to")
    @classmethod
    def _are_addresses(cls, value: str | list[str]) -> str | list[str]:
        _addresses(value if isinstance(value, str) else ", ".join(value))
        return value

    @model_validator(mode="after")
    def _can_log_in(self) -> Self:
        if bool(self.username) != bool(self.password):
            raise ValueError("set both username and password, or neither")
        if not (self.username + self.password).isascii():
            raise ValueError("username and password may hold only ASCII characters")
        return self

    def takes(self, event: str) -> bool:
        return True

    def send(self, message: Message) -> None:
        self.send_digest([message])

    def send_digest(self, messages: Sequence[Message]) -> None:
        """Mail each recipient what it lacks. A message's `progress` lists those who have it."""
        deadline = time.monotonic() + self.timeout
        served = [set(message.progress.splitlines()) for message in messages]
        lacking: defaultdict[tuple[int, ...], list[str]] = defaultdict(list)
        for to in dict.fromkeys(each.addr_spec for each in _addresses(", ".join(self.to))):
            lacking[tuple(n for n, have in enumerate(served) if to not in have)].append(to)
        done = lacking.pop((), [])
        refused: dict[str, tuple[int, bytes | str]] = {}
        try:
            for indexes, recipients in lacking.items():
                mail = self._compose([messages[n] for n in indexes])
                taken, replies = self._submit(mail, recipients, deadline)
                done += taken
                refused |= replies
            if refused:
                refusal = _refusal(refused)
                if not (refusal.final and done):
                    raise refusal
                log.warning("An alert's email went to only some of its recipients: %s", refusal)
        except ChannelError as error:
            error.progress = "\n".join(done)
            raise

    def _compose(self, messages: Sequence[Message]) -> EmailMessage:
        mail = EmailMessage(SMTP)
        if len(messages) == 1:
            text = wording.single(messages[0])
            # Mail programs then show a key's alerts and resolves as one thread.
            mail["References"] = self._mail_id(messages[0].key)
        else:
            text = wording.digest(messages, shown=200)
        identity = " ".join(message.id for message in messages)
        mail["From"], mail["To"] = self.sender, ", ".join(self.to)
        # "=?" opens an encoded word, which could spell a line break.
        mail["Subject"] = wording.fit(text.headline, _SUBJECT).replace("=?", "=\u2060?")
        mail["Date"] = formatdate(usegmt=True)
        mail["Message-ID"] = self._mail_id(identity)  # A retry has the same id.
        mail["Auto-Submitted"] = "auto-generated"
        mail.set_content(text.join("\n\n"), cte="quoted-printable")
        return mail

    def _mail_id(self, identity: str) -> str:
        return f"<{sha256(identity.encode()).hexdigest()[:32]}@{_addresses(self.sender)[0].domain}>"

    def _submit(
        self, mail: EmailMessage, to: list[str], deadline: float
    ) -> tuple[list[str], _Replies]:
        """The recipients that the server took, and its replies for those that it refused."""
        opened: list[smtplib.SMTP] = []
        try:
            refused = within(
                deadline - time.monotonic(), lambda: self._converse(mail, to, opened, deadline)
            )
        except smtplib.SMTPRecipientsRefused as error:
            return [], error.recipients
        except smtplib.SMTPResponseException as error:
            raise _refusal({self.host: (error.smtp_code, error.smtp_error)}) from None
        except OSError as error:
            # Cut the connection, or the mail could still go after the lease has ended.
            with suppress(OSError):
                if opened and (sock := opened[0].sock):
                    sock.shutdown(socket.SHUT_RDWR)
            raise ChannelError(f"{self.host}: {error.strerror or error}") from None
        return [each for each in to if each not in refused], refused

    def _converse(
        self, mail: EmailMessage, to: list[str], opened: list[smtplib.SMTP], deadline: float
    ) -> _Replies:
        security = self.security or ("tls" if self.port == _PORTS["tls"] else "starttls")
        address = self.host, self.port or _PORTS[security]
        smtp = (
            smtplib.SMTP_SSL(*address, timeout=self.timeout, context=ssl.create_default_context())
            if security == "tls"
            else smtplib.SMTP(*address, timeout=self.timeout)
        )
        opened.append(smtp)
        with closing(smtp):
            if security == "starttls":
                smtp.starttls(context=ssl.create_default_context())
            if time.monotonic() > deadline:
                raise TimeoutError
            if self.username:
                smtp.login(self.username, self.password)
            refused = smtp.send_message(mail, to_addrs=to)
            with suppress(OSError):
                smtp.putcmd("QUIT")  # The mail is accepted, so the answer is not waited for.
            return refused


def _addresses(text: str) -> tuple[Address, ...]:
    with suppress(ValueError, LookupError, AttributeError, MessageError):
        header = SMTP.header_factory("To", text)
        found: tuple[Address, ...] = getattr(header, "addresses", ())
        if found and all(address.domain for address in found) and not header.defects:
            return found
    raise ValueError("must be an address, such as ops@example.com or Ops <ops@example.com>")


def _refusal(replies: _Replies) -> ChannelError:
    """Final only if every reply is a 5xx."""
    said = [
        f"{who}: SMTP {code} {words if isinstance(words, str) else words.decode(errors='replace')}"
        for who, (code, words) in replies.items()
    ]
    final = all(500 <= code < 600 for code, _ in replies.values())
    return ChannelError(wording.one_line("; ".join(said))[:400], final=final)
