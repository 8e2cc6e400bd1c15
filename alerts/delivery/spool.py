"""What the ledger is missing while it is down, kept in Redis for whoever reaches it first."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from alerts.alert import Alert, Raised
from alerts.delivery.lanes import LEASE
from alerts.message import Message
from alerts.records import Draft
from onebeat.runtime import Runtime
from onebeat.severities import LEVELS


def note_sending(runtime: Runtime, draft: Draft) -> None:
    """Before a send, so that a repeat that finds the ledger back does not go as well."""
    key = runtime.redis.key(f"sending:{draft.raised.key}")
    runtime.redis.call("SET", key, json.dumps(_pack(draft)), "EX", int(LEASE))


def being_sent(runtime: Runtime, keys: Sequence[str]) -> list[Draft]:
    notes = runtime.redis.call("MGET", *(runtime.redis.key(f"sending:{key}") for key in keys))
    return [_unpack(runtime, **json.loads(note)) for note in notes if note]


def keep_alert(runtime: Runtime, draft: Draft) -> None:
    runtime.redis.call("RPUSH", runtime.redis.key("spool:alerts"), json.dumps(_pack(draft)))


def keep_resolve(runtime: Runtime, keys: Sequence[str], at: float) -> None:
    runtime.redis.call("RPUSH", runtime.redis.key("spool:resolves"), json.dumps([keys, at]))


def kept_alerts(runtime: Runtime) -> Iterator[Draft]:
    return (_unpack(runtime, **facts) for facts in _kept(runtime, "spool:alerts"))


def kept_resolves(runtime: Runtime) -> Iterator[tuple[list[str], float]]:
    return _kept(runtime, "spool:resolves")


def _kept(runtime: Runtime, name: str) -> Iterator[Any]:
    """In order. Each is removed only when the next is asked for, so it may be seen twice."""
    while item := runtime.redis.call("LINDEX", runtime.redis.key(name), 0):
        yield json.loads(item)
        runtime.redis.call("LREM", runtime.redis.key(name), 1, item)


def _pack(draft: Draft) -> dict[str, Any]:
    rest = {name: getattr(draft, name) for name in ("channels", "replica", "delivered")}
    return {"fields": asdict(draft.message), "window": draft.raised.window, **rest}


def _unpack(runtime: Runtime, fields: dict[str, Any], window: float, **rest: Any) -> Draft:
    message = Message(**fields)
    alert = Alert(message.kind, id=message.id)
    raised = Raised(alert, message.key, LEVELS[message.severity], window, reason="ledger_down")
    # Its caller may be sending it just now.
    return Draft(raised, message, due_at=runtime.redis.now() + LEASE, **rest)
