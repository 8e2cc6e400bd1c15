"""For Onebeat's own jobs, which look at a condition again and again: it holds, or it is over."""

import contextlib
from collections.abc import Sequence

from alerts import pipeline
from alerts.alert import Alert, Outcome, key_of
from alerts.incidents import CHECK, Source
from onebeat import runtime
from onebeat.batches import batched
from onebeat.errors import Unavailable

OF_CHECK = Source(CHECK)


def report(alert: Alert, source: Source = OF_CHECK) -> Outcome:
    """Raise `alert`. Its incident stays open until `recover`."""
    [outcome] = pipeline.admit([alert], True, lambda _: source)
    if outcome.status != "accepted":
        observe([key_of(alert.kind, alert.subject)], source)
    return outcome


def observe(keys: Sequence[str], source: Source = OF_CHECK) -> None:
    with contextlib.suppress(Unavailable):
        if keys:
            pipeline.outbox().observe(dict.fromkeys(keys, source))


def recover(keys: Sequence[str]) -> int:
    """Resolve these, unless they flap. Returns how many resolves that has queued."""
    now, outcomes = runtime.current().redis.fresh_now(), []
    for batch in batched(keys, pipeline.BATCH):
        try:
            outcomes += pipeline.outbox().recover(dict.fromkeys(batch, now))
        except Unavailable:  # Only the ledger knows what flaps.
            outcomes += pipeline.resolve_keys(batch)
    return sum(outcome.status == "accepted" and outcome.id is not None for outcome in outcomes)
