"""Fits an alert's text to the limits. Nothing is refused: a damaged alert beats a lost one."""

import os

from alerts.alert import Raised
from alerts.message import Message
from onebeat.severities import NAMES

SUBJECT, TITLE, BODY = 1_000, 1_000, 20_000
LABEL_NAME, LABEL_VALUE = 200, 1_000


def new_id(now: float) -> str:
    """Ids begin with the time, so that the ledger's indexes grow at one end."""
    return f"{int(now * 1000):012x}{os.urandom(10).hex()}"


def compose(raised: Raised, now: float) -> Message:
    alert = raised.alert
    subject = fit(alert.subject, SUBJECT)
    labels = (alert.labels or {}).items()
    return Message(
        id=alert.id or new_id(now),
        key=raised.key,
        kind=alert.kind,
        subject=subject,
        severity=NAMES[raised.level],
        title=fit(alert.title or (f"{alert.kind}: {subject}" if subject else alert.kind), TITLE),
        body=fit(alert.body, BODY),
        labels={fit(name, LABEL_NAME): fit(value, LABEL_VALUE) for name, value in labels},
        accepted_at=now,
    )


def fit(value: object, limit: int) -> str:
    text = "" if value is None else str(value)
    if len(text) > limit:
        text = text[: limit - 1] + "…"
    # UTF-8 has no lone surrogates, and PostgreSQL's text has no NUL.
    return text.encode(errors="replace").decode().replace("\0", "?")
