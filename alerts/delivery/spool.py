"""What the ledger missed while it was down, kept in Redis in case the caller is gone by then."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from alerts.acceptance import Acceptance
from alerts.alert import Alert, Raised
from alerts.delivery.lanes import LEASE
from alerts.message import Message
from alerts.records import Entry
from onebeat.runtime import Runtime
from onebeat.severities import LEVELS


def keep_alert(runtime: Runtime, entry: Entry) -> None:
    facts = [
        asdict(entry.message),
        entry.raised.window,
        entry.channels,
        entry.delivered,
        runtime.replica,
    ]
    runtime.redis.call("RPUSH", runtime.redis.key("spool"), json.dumps({"alert": facts}))


def keep_resolve(runtime: Runtime, keys: Sequence[str], at: float) -> None:
    runtime.redis.call("RPUSH", runtime.redis.key("spool"), json.dumps({"resolve": [keys, at]}))


def replay(runtime: Runtime) -> bool:
    """Write a batch to the ledger, in order. Returns whether there was any.

    Each step can be done twice without harm, so an item is removed only afterwards.
    """
    from alerts import resolution

    key = runtime.redis.key("spool")
    items = runtime.redis.call("LRANGE", key, 0, 99)
    for item in items:
        match json.loads(item):
            case {"alert": facts}:
                _record(runtime, *facts)
            case {"resolve": [keys, at]}:
                resolution.close(runtime, keys, at, late=True)
        runtime.redis.call("LREM", key, 1, item)
    return bool(items)


def _record(
    runtime: Runtime,
    fields: dict[str, Any],
    window: float,
    channels: list[str],
    delivered: dict[str, float],
    replica: str,
) -> None:
    message = Message(**fields)
    alert = Alert(message.kind, id=message.id)
    raised = Raised(alert, message.key, LEVELS[message.severity], window, reason="ledger_down")
    # The caller may be sending to the other channels just now.
    entry = Entry(raised, message, channels, runtime.redis.now() + LEASE, delivered)
    runtime.part(Acceptance).commit([entry], "spool", replica)
