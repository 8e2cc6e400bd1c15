"""One POST for each message, as the Standard Webhooks specification lays out."""

import hmac
import time
from base64 import b64decode, b64encode

from pydantic import field_validator
from pydantic_core import to_json

from alerts.channels import wording
from alerts.channels.channel import Channel
from alerts.channels.posting import post
from alerts.message import Message
from onebeat import http


class Webhook(Channel):
    url: http.Url
    secret: bytes | None = None
    headers: http.Headers = {}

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

    def send(self, message: Message) -> None:
        body, now = to_json(_event(message)), str(int(time.time()))
        headers = {**self.headers, "webhook-id": message.id, "webhook-timestamp": now}
        if self.secret:
            signature = hmac.digest(self.secret, f"{message.id}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{b64encode(signature).decode()}"
        post(self.url, body, headers=headers, final=(410,))


def _event(message: Message) -> dict[str, object]:
    return {
        "type": "alert.resolved" if message.resolved else "alert.firing",
        "timestamp": wording.timestamp(message),
        "data": {
            "id": message.id,
            "kind": message.kind,
            "subject": message.subject,
            "severity": message.severity,
            "title": message.title,
            "body": message.body,
            "labels": dict(message.labels),
            **({"repeats": message.repeats} if message.repeats else {}),
        },
    }
