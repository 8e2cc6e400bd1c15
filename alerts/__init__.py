"""Alerts that go out once across replicas, and go out anyway when a store is down."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from alerts import pipeline
from alerts.alert import Alert, Outcome, identify
from alerts.pipeline import admit

__all__ = ["Alert", "Outcome", "ack", "asend", "resolve", "send", "send_many", "send_on_commit"]


def send(
    kind: str,
    subject: object = None,
    title: str = "",
    *,
    body: str = "",
    severity: str | None = None,
    window: float | str | timedelta | None = None,
    labels: Mapping[str, object] | None = None,
) -> Outcome:
    """Raise an alert. Takes bounded time, and raises only for bad arguments or bad settings."""
    return admit((Alert(kind, subject, title, body, severity, window, labels),))[0]


def send_many(alerts: Iterable[Alert]) -> list[Outcome]:
    """Raise alerts in batches, and return their outcomes in the same order.

    If one is bad, the others are still raised, and then the error names its position.
    """
    if isinstance(alerts, Alert):  # A tuple, which would pass for a batch.
        raise TypeError("send_many takes several alerts, as in send_many([alert])")
    return admit(alerts)


def send_on_commit(
    kind: str,
    subject: object = None,
    title: str = "",
    *,
    body: str = "",
    severity: str | None = None,
    window: float | str | timedelta | None = None,
    labels: Mapping[str, object] | None = None,
    using: str | None = None,
) -> None:
    """In Django, `send` once the open transaction on the database `using` commits, or else now.

    Nothing is sent if it rolls back. Bad arguments raise here, while it can still roll back.
    """
    from django.db import transaction

    subject = None if subject is None else str(subject)  # A deleted row's id is gone by then.
    alert = identify(Alert(kind, subject, title, body, severity, window, labels), {}).alert
    database = transaction.get_connection(using)
    if database.in_atomic_block:
        database.on_commit(lambda: admit((alert,)))
    else:  # Django would connect first, and the alert may be that it cannot.
        admit((alert,))


async def asend(kind: str, subject: object = None, title: str = "", **more: Any) -> Outcome:
    """`send`, without blocking the event loop."""
    import asyncio

    return await asyncio.to_thread(send, kind, subject, title, **more)


def resolve(kind: str, subject: object = None) -> Outcome:
    """End an alert: tell the channels that got it, and let the next one through at once.

    With no subject, this ends every alert of the kind that has none. If nothing is firing, nothing
    is sent and the status is "duplicate".
    """
    return pipeline.resolve(kind, subject)


def ack(kind: str, subject: object = None, *, by: str = "") -> Outcome:
    """Say that `by` has an incident. That stops its reminders, its escalation and its repeats.

    It lasts until the incident closes or gets more severe, or for 24 hours. It never holds a P0.
    If nothing is firing, or someone has it already, the status is "duplicate".
    """
    return pipeline.acknowledge(kind, subject, by)
