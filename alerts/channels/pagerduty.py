"""PagerDuty's Events API v2."""

import time
from hashlib import sha256
from typing import Any, ClassVar

from pydantic import Field, PrivateAttr

from alerts.channels import wording
from alerts.channels.channel import TIMEOUT, Channel
from alerts.channels.posting import post
from alerts.message import Message
from onebeat import http

_SUMMARY, _FIELD = 1024, 255
_SEVERITIES = {"P0": "critical", "P1": "error", "P2": "warning", "P3": "info"}


class PagerDuty(Channel):
    pace: ClassVar[float] = 0.5  # An integration key takes about 120 events a minute.

    routing_key: str = Field(min_length=1)
    url: http.Url = "https://events.pagerduty.com/v2/enqueue"

    # How far each unfinished resolve got. One with many incidents could never end in one attempt.
    _resolved: dict[str, int] = PrivateAttr(default_factory=dict)

    def send(self, message: Message) -> None:
        if message.resolved:
            self._resolve(message)
        else:
            # PagerDuty merges by this key, and every P0 has to page.
            key = message.id if message.severity == "P0" else _dedup_key(message)
            self._post("trigger", key, TIMEOUT, client="Onebeat", payload=_payload(message))

    def _resolve(self, message: Message) -> None:
        deadline = time.monotonic() + TIMEOUT
        keys = [_dedup_key(message), *message.closes]
        for index in range(self._resolved.get(message.id, 0), len(keys)):
            self._post("resolve", keys[index], deadline - time.monotonic())
            self._resolved[message.id] = index + 1
        self._resolved.pop(message.id, None)

    def _post(self, action: str, key: str, timeout: float, **more: object) -> None:
        event = {"routing_key": self.routing_key, "event_action": action, "dedup_key": key, **more}
        post(self.url, event, final=(400,), explain=_explain, timeout=max(timeout, 0))


def _dedup_key(message: Message) -> str:
    """A hash, since a key may be longer than the 255 characters that PagerDuty takes."""
    return sha256(message.key.encode()).hexdigest()


def _payload(message: Message) -> dict[str, object]:
    details = {"body": message.body, "repeats": message.repeats, "labels": dict(message.labels)}
    return {
        "summary": wording.fit(wording.single(message).headline, _SUMMARY),
        "source": wording.fit(wording.one_line(message.subject) or message.kind, _FIELD),
        "class": wording.fit(message.kind, _FIELD),
        "severity": _SEVERITIES[message.severity],
        "timestamp": wording.timestamp(message),
        "custom_details": {name: value for name, value in details.items() if value},
    }


def _explain(error: Any) -> tuple[str, float | None]:
    return "; ".join([error["message"], *error.get("errors", [])]), None
