"""Keeps Redis in step with the ledger: its claims, and its counts of repeats."""

import time
from collections.abc import Sequence
from functools import partial

import sqlalchemy as sa

from alerts import policy, repeats
from alerts.alert import Alert, Raised
from alerts.policy import Claim
from alerts.store import admission, incidents, resolution
from onebeat.claims import Claims
from onebeat.ledger import Ledger
from onebeat.runtime import Runtime
from onebeat.severities import LEVELS

_BATCH = 500


def free(runtime: Runtime, store: Ledger, keys: Sequence[str] | None = None) -> int:
    """Free the claims of windows that ended early, and of `keys`. Returns the alerts raised again.

    A claim and a window each note when they last turned a repeat away. If that was after the
    window had ended, the repeat is raised now, with the text of the alert that it repeated.
    """
    stale = store.read(lambda db: resolution.stale_claims(db, _BATCH, keys))
    closed = {each.alert.key: each.closed_at for each in stale}
    if not (names := sorted({*closed, *(keys or ())})):
        return 0
    last_repeats = dict(zip(names, Claims(runtime.redis, "alert").void(names), strict=True))
    facts = Claim.UNDECIDED, runtime.settings, runtime.replica, runtime.redis.now()

    def settle(db: sa.Connection) -> int:
        admission.lock_windows(db, list(closed))
        drafts, times = [], {}
        # Read again under the lock, since another resolve may have come meanwhile.
        for last, length, *ends, repeated_at in resolution.stale_claims(db, _BATCH, list(closed)):
            at, level = max(last_repeats[last.key], (repeated_at, LEVELS[last.severity]))
            if at > max(ends):
                alert = Alert(last.kind, last.subject, last.title, last.body, labels=last.labels)
                draft = policy.draft(Raised(alert, last.key, int(level), length), *facts)
                drafts.append(draft._replace(reason="reopened"))
                times[last.key] = at
        admission.accept(db, drafts)
        resolution.note_repeats(db, times)
        resolution.note_freed(db, closed)
        return len(drafts)

    return store.write(settle) if stale else 0


class Restarts:
    """A Redis that has restarted or failed over may hold claims that were freed."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._connections_seen = runtime, 0

    def suspect_claims(self) -> int:
        redis = self._runtime.redis
        if (connections := redis.connections_made) != self._connections_seen:
            now = redis.now()
            self._runtime.ledger.write(lambda db: resolution.suspect_claims(db, now))
            self._connections_seen = connections
        return 0


def count_repeats(runtime: Runtime) -> int:
    """Move Redis's counts to the ledger. A storm refills them, so take only what is there now."""
    redis, moved = runtime.redis, 0
    most = min(redis.call("HLEN", repeats.tally(redis)), 20 * _BATCH)
    while moved < most and runtime.ledger.up and (counts := repeats.pop(redis, _BATCH)):
        if moved:
            time.sleep(0.01)  # Lets other writers at the ledger.
        runtime.ledger.write(partial(incidents.add_repeats, counts=counts, now=redis.now()))
        moved += len(counts)
    return moved
