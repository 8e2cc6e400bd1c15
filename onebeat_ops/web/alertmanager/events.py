"""What a posted alert means to Onebeat. The same labels and `startsAt` are one event."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import Field

from alerts.alert import Alert, key_of
from onebeat.settings.model import Kind
from onebeat.severities import LEVELS
from onebeat_ops.web.alertmanager.wire import Body, Moment, subject_of

# No word means P0, which passes silences and is never held back: that takes asking for.
_USUAL_SEVERITIES = {"critical": "P1", "page": "P1", "error": "P1", "warning": "P2", "info": "P3"}
_EVENT_ID = re.compile(r"([0-9a-f]{12})-[0-9a-f]{24}")


class Posted(Body):
    labels: dict[str, str]
    annotations: dict[str, object] | None = None
    starts_at: Moment = None
    ends_at: Moment = None
    generator_url: str | None = Field(None, alias="generatorURL")


@dataclass(frozen=True, slots=True)
class Event:
    alert: Alert
    key: str
    starts_at: float | None
    ends_at: float | None
    resolved: bool

    def ends(self, alert_id: str, accepted_at: float) -> bool:
        """Whether this resolve is meant for that firing. Prometheus repeats it for 15 minutes."""
        if self.starts_at is None or self.ends_at is None:
            return True
        own = _EVENT_ID.fullmatch(alert_id)
        started_at = int(own[1], 16) / 1000 if own else accepted_at
        return alert_id == self.alert.id or started_at < self.ends_at


def read(item: object, kinds: Mapping[str, Kind], now: float) -> Event:
    """Raises ValueError for what is not an alert."""
    posted = Posted.model_validate(item)
    labels = {name: value for name, value in posted.labels.items() if value}
    if not (kind := labels.pop("alertname", None)):
        raise ValueError("labels: alertname is missing")
    starts_at = posted.starts_at.timestamp() if posted.starts_at else None
    ends_at = posted.ends_at.timestamp() if posted.ends_at else None
    if starts_at and ends_at and ends_at < starts_at:
        raise ValueError("endsAt is before startsAt")
    # With no subject the key would hold the title, and its numbers change.
    subject = subject_of(labels or {"alertname": kind})
    key = key_of(kind, subject)
    title, body = _words(posted)
    severity = _severity(labels.get("severity", ""), kinds.get(kind))
    event_id = _event_id(key, starts_at) if starts_at else None
    alert = Alert(kind, subject, title, body, severity, None, labels, event_id)
    return Event(alert, key, starts_at, ends_at, resolved=ends_at is not None and ends_at <= now)


def _words(posted: Posted) -> tuple[str, str]:
    notes = {name: str(text) for name, text in (posted.annotations or {}).items() if text}
    title = notes.pop("summary", "") or notes.pop("title", "")
    lines = [notes.pop("description", ""), notes.pop("message", "")]
    lines += [f"{name}: {text}" for name, text in sorted(notes.items())]
    return title, "\n".join(filter(None, [*lines, posted.generator_url]))


def _severity(label: str, kind: Kind | None) -> str | None:
    if label.upper() in LEVELS:
        return label
    return (kind and kind.severity) or _USUAL_SEVERITIES.get(label.lower())


def _event_id(key: str, starts_at: float) -> str:
    """It begins with the start, which `Event.ends` reads back."""
    return f"{round(starts_at * 1000):012x}-{hashlib.sha256(key.encode()).hexdigest()[:24]}"
