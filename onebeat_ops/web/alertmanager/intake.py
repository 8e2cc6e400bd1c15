"""POST /alerts: each event goes through the same admission as `alerts.send`."""

import contextlib
import json
import time
from collections import Counter
from collections.abc import Sequence

import flask
from flask import Response, abort, request

import alerts
from alerts.pipeline import BATCH, resolve_keys
from alerts.rounds import rounds
from onebeat import runtime as process
from onebeat.batches import batched
from onebeat.errors import Unavailable
from onebeat.runtime import Runtime
from onebeat_ops.web.alertmanager import events, standing
from onebeat_ops.web.alertmanager.events import Event
from onebeat_ops.web.alertmanager.wire import cause

_MISTAKES_NAMED = 5
# How long a repeat shows that its event is still firing, if it names no end, and at most.
_VOUCHES_FOR, _VOUCHES_AT_MOST = 300, 3600


def post_alerts() -> Response:
    """As in Alertmanager, the valid alerts are taken even if the answer is 400."""
    runtime = process.current()
    valid, mistakes = _read(runtime)
    counts: Counter[str] = Counter()
    for runs in rounds(valid, lambda one, other: one.resolved == other.resolved):
        batch = [event for run in runs for event in run]
        counts.update(_raise(runtime, [event for event in batch if not event.resolved]))
        for resolves in batched((event for event in batch if event.resolved), BATCH):
            counts.update(_resolve(runtime, resolves))
    if counts["failed"]:
        abort(503, f"{counts['failed']} of {len(valid)} were neither recorded nor sent; post again")
    if mistakes:
        named = "; ".join(mistakes[:_MISTAKES_NAMED])
        abort(400, f"{len(mistakes)} invalid, {len(valid)} taken. {named}")
    return flask.jsonify(counts)


def _read(runtime: Runtime) -> tuple[list[Event], list[str]]:
    try:
        items = json.loads(request.get_data().decode("utf-8-sig", errors="replace"))
    except (ValueError, RecursionError) as error:
        abort(400, f"the body is not JSON: {error}")
    if not isinstance(items, list):
        abort(400, 'the body must be an array, such as [{"labels": {"alertname": "DiskFull"}}]')
    # A sender that resolves with its own "now" may keep either clock.
    valid, mistakes, now = [], [], max(runtime.redis.now(), time.time())
    for position, item in enumerate(items):
        try:
            valid.append(events.read(item, runtime.settings.kinds, now))
        except ValueError as error:
            mistakes.append(f"alert {position}: {cause(error)}")
    return valid, mistakes


def _raise(runtime: Runtime, firing: Sequence[Event]) -> list[str]:
    outcomes = alerts.send_many(event.alert for event in firing)
    repeated = [
        event
        for event, outcome in zip(firing, outcomes, strict=True)
        if outcome.status == "duplicate" and outcome.id == event.alert.id
    ]
    if repeated:
        _keep_firing(runtime, repeated)
    return [outcome.status for outcome in outcomes]


def _keep_firing(runtime: Runtime, repeated: Sequence[Event]) -> None:
    """An event is sent once, so no new window would keep it among the firing alerts."""
    now = runtime.redis.now()
    ends = [
        (
            event.key,
            str(event.alert.id),
            min(event.ends_at or now + _VOUCHES_FOR, now + _VOUCHES_AT_MOST),
        )
        for event in repeated
    ]
    with contextlib.suppress(Unavailable):
        standing.keep_open(runtime, ends)


def _resolve(runtime: Runtime, resolves: Sequence[Event]) -> list[str]:
    """Fails without the ledger, which alone can tell whether a newer firing would be ended."""
    try:
        firing = standing.firing(runtime, [event.key for event in resolves])
        ended = sorted({e.key for e in resolves if e.key in firing and e.ends(*firing[e.key])})
        sent = [each for each in resolve_keys(ended) if each.status == "accepted"]
    except Unavailable:
        return ["failed"] * len(resolves)
    return ["resolved"] * len(sent) + ["duplicate"] * (len(resolves) - len(sent))
