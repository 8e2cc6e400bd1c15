"""PagerDuty's Events API v2."""

from dataclasses import replace
from typing import Any, ClassVar

from pydantic import Field

from alerts.channels import paging, wording
from alerts.channels.channel import Channel
from alerts.channels.posting import post
from alerts.message import Message
from onebeat import http

_SUMMARY, _FIELD = 1024, 255
_SEVERITIES = {"P0": "critical", "P1": "error", "P2": "warning", "P3": "info"}


class PagerDuty(Channel):
    pace: ClassVar[float] = 0.5  # An integration key takes about 120 events a minute.

    routing_key: str = Field(min_length=1)
    url: http.Url = "https://events.pagerduty.com/v2/enqueue"

    @property
    def opens_incidents(self) -> bool:
        return True

    def takes(self, event: str) -> bool:
        return True

    def send(self, message: Message) -> None:
        def post_event(action: paging.Action, key: str) -> None:
            event = {"routing_key": self.routing_key, "event_action": action, "dedup_key": key}
            details = _details(message) if action == "trigger" else {}
            post(self.url, event | details, final=(400,), explain=_explain)

        if message.severities:  # Version 0.1 opened every incident below P0 under the key of a P3.
            message = replace(message, severities=(*message.severities, "P3"))
        paging.page(message, post_event, self.pace)


def _details(message: Message) -> dict[str, Any]:
    custom = {
        "body": message.body,
        "note": message.note,
        "started": message.started_at is not None and wording.timestamp(message.started_at),
        "repeats": message.repeats,
        "labels": dict(message.labels),
    }
    payload = {
        "summary": wording.fit(wording.single(message).headline, _SUMMARY),
        "source": wording.fit(wording.one_line(message.subject) or message.kind, _FIELD),
        "class": wording.fit(message.kind, _FIELD),
        "severity": _SEVERITIES[message.severity],
        "timestamp": wording.timestamp(message.accepted_at),
        "custom_details": {name: value for name, value in custom.items() if value},
    }
    link = {"client_url": message.url} if message.url else {}
    return {"client": "Onebeat", **link, "payload": payload}


def _explain(error: Any) -> tuple[str, float | None]:
    return "; ".join([error["message"], *error.get("errors", [])]), None
