"""The alerts in which Onebeat reports on its own deliveries."""

from collections.abc import Sequence
from typing import Protocol

from alerts.alert import Alert
from onebeat.durations import spell

FAILED = "onebeat_delivery_failed"
STALLED = "onebeat_channel_stalled"
SKIPPED = "onebeat_backlog_resolved"
SILENCE_ENDED = "onebeat_silence_ended"
LARGEST = 20_000
"""The most deliveries that one report covers."""
_LISTED = 20


class Titled(Protocol):
    @property
    def severity(self) -> str: ...
    @property
    def title(self) -> str: ...


def failed(channel: str, alerts: Sequence[Titled], errors: Sequence[str]) -> Alert:
    what = f"{len(alerts):,} alerts" if len(alerts) > 1 else f'"{alerts[0].title}"'
    lines = [f"{_line(alert)}: {error}" for alert, error in zip(alerts, errors, strict=True)]
    body = listing(lines, "Mend the channel, then run `onebeat retry`.")
    severity = min("P1", *(alert.severity for alert in alerts))
    return Alert(FAILED, channel, f"Could not deliver {what} to {channel}", body, severity, "1m")


def stalled(channel: str, seconds: float, error: str, waiting: Sequence[Titled]) -> Alert:
    title = f"Alerts have not been reaching {channel} for {spell(seconds)}"
    body = listing([*map(_line, waiting)], "Onebeat goes on trying.")
    return Alert(STALLED, channel, title, f"{error}\nWaiting for it:\n{body}")


def skipped(channel: str, alerts: Sequence[Titled]) -> Alert:
    title = f"{len(alerts):,} alerts were resolved while they waited for {channel}"
    body = listing([*map(_line, alerts)], "They were not sent. `onebeat history` lists them.")
    return Alert(SKIPPED, channel, title, body, "P3")


def silence_ended(silence_id: str, reason: str, alerts: Sequence[Titled]) -> Alert:
    what = f"{len(alerts):,} alerts" if len(alerts) > 1 else f'"{alerts[0].title}"'
    body = listing(
        [*map(_line, alerts)], "None was resolved since, and none will be sent by itself."
    )
    severity = max("P1", min(alert.severity for alert in alerts))
    return Alert(
        SILENCE_ENDED, silence_id, f"A silence ({reason}) held back {what}", body, severity
    )


def listing(lines: Sequence[str], *last: str) -> str:
    """The most severe of `lines`, each of which begins with its severity."""
    rest = [f"and {len(lines) - _LISTED:,} more"] if len(lines) > _LISTED else []
    return "\n".join([*sorted(lines)[:_LISTED], *rest, *last])


def _line(alert: Titled) -> str:
    return f"[{alert.severity}] {alert.title}"
