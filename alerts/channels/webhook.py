"""One POST for each message, as the Standard Webhooks specification lays out."""

import hmac
import time
from base64 import b64decode, b64encode
from typing import ClassVar

from pydantic import Field, field_validator
from pydantic_core import to_json

from alerts.channels import wording
from alerts.channels.channel import Channel
from alerts.channels.posting import post
from alerts.message import Message
from onebeat import http
from onebeat.settings.sections import OneOrMore

_ALWAYS = {"alert.firing", "alert.resolved"}
_ACKNOWLEDGED = "alert.acknowledged"


class Webhook(Channel):
    _keeps_deadline: ClassVar[bool] = True

    url: http.Url
    secret: bytes | None = None
    headers: http.Headers = {}
    events: OneOrMore[str] = Field(default_factory=list)

    @field_validator("secret")
    @classmethod
    def _decode(cls, secret: bytes) -> bytes:
        text = secret.strip().removeprefix(b"whsec_").rstrip(b"=")
        try:
            key = b64decode(text + b"=" * (-len(text) % 4), validate=True)
        except ValueError:
            key = b""
        if not key:
            raise ValueError("must be base64; make one with `openssl rand -base64 32`")
        return key

    @field_validator("events")
    @classmethod
    def _are_types(cls, events: list[str]) -> list[str]:
        types = {f"alert.{event.lower().removeprefix('alert.')}" for event in events}
        if types - {_ACKNOWLEDGED} not in (set(), _ALWAYS):
            raise ValueError(
                f"may add {_ACKNOWLEDGED}; alert.firing and alert.resolved are always sent"
            )
        return sorted(types)

    def takes(self, event: str) -> bool:
        return event != "acknowledged" or _ACKNOWLEDGED in self.events

    def send(self, message: Message) -> None:
        body, now = to_json(_event(message)), str(int(time.time()))
        id = message.id.replace(".", "%2E")  # Full stops separate the parts that are signed.
        headers = {**self.headers, "webhook-id": id, "webhook-timestamp": now}
        if self.secret:
            signature = hmac.digest(self.secret, f"{id}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{b64encode(signature).decode()}"
        post(self.url, body, headers=headers, final=(410,))


def _event(message: Message) -> dict[str, object]:
    if message.resolved:
        type = "alert.resolved"
    else:
        type = _ACKNOWLEDGED if message.event == "acknowledged" else "alert.firing"
    optional = {
        "event": type == "alert.firing" and message.event != "firing" and message.event,
        "repeats": message.repeats,
        "count": message.count > 1 and message.count,
        "started_at": message.started_at is not None and wording.timestamp(message.started_at),
        "url": message.url,
        "note": message.note,
        "by": message.by,
    }
    return {
        "type": type,
        "timestamp": wording.timestamp(message.accepted_at),
        "data": {
            "id": message.id,
            "kind": message.kind,
            "subject": message.subject,
            "severity": message.severity,
            "title": message.title,
            "body": message.body,
            "labels": dict(message.labels),
            **{name: value for name, value in optional.items() if value},
        },
    }
