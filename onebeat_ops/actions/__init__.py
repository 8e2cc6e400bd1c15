"""What operators do. The pages, Flower and the commands all act through these functions.

Each takes a `Request`, is recorded in the ledger under its author, and is done once however often
that request comes. Each raises `Refused` if it may not be done, and `Unavailable` if the ledger is
down.
"""

from onebeat_ops.actions.alerting import (
    acknowledge,
    acknowledge_kind,
    resolve,
    resolve_kind,
    retry,
)
from onebeat_ops.actions.jobs import approve, pause, resume, run_now
from onebeat_ops.actions.requests import Refused, Request, Result, once
from onebeat_ops.actions.silencing import (
    Preview,
    conditions,
    end_silence,
    matcher,
    preview,
    silence,
)

__all__ = [
    "Preview",
    "Refused",
    "Request",
    "Result",
    "acknowledge",
    "acknowledge_kind",
    "approve",
    "conditions",
    "end_silence",
    "matcher",
    "once",
    "pause",
    "preview",
    "resolve",
    "resolve_kind",
    "resume",
    "retry",
    "run_now",
    "silence",
]
