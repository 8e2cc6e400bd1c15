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

_BATCH = 500


def free(runtime: Runtime, store: Ledger, keys: Sequence[str] | None = None) -> int:
    """Free the claims of windows that ended early, and of `keys`. Returns the alerts raised again.

    A claim notes when it last turned a repeat away. If that was after its window had ended, the
    repeat is raised now. Redis keeps no text, so it has that of the alert that it repeated.
    """
    stale = store.read(lambda db: resolution.stale_claims(db, _BATCH, keys))
    names = [message.key for message, _, _ in stale]
    if not (names := [*names, *set(keys or ()).difference(names)]):
        return 0
    last_repeats = Claims(runtime.redis, "alert").void(names)
    now, drafts = runtime.redis.now(), []
    for (last, window, ended_at), (at, level) in zip(stale, last_repeats, strict=False):
        if at > ended_at:
            alert = Alert(last.kind, last.subject, last.title, last.body, labels=last.labels)
            raised = Raised(alert, last.key, int(level), window)
            draft = policy.draft(raised, Claim.UNDECIDED, runtime.settings, runtime.replica, now)
            drafts.append(draft._replace(reason="reopened"))

    def settle(db: sa.Connection) -> None:
        admission.lock_windows(db, names)
        admission.accept(db, drafts)
        resolution.note_freed(db, {message.key: at for message, _, at in stale})

    if stale:
        store.write(settle)
    return len(drafts)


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
    """Move Redis's counts to the ledger."""
    moved = 0
    while runtime.ledger.up and (counts := repeats.pop(runtime.redis, _BATCH)):
        runtime.ledger.write(partial(incidents.add_repeats, counts=counts, now=runtime.redis.now()))
        moved += len(counts)
        if len(counts) < _BATCH or moved >= 20 * _BATCH:
            break
        time.sleep(0.01)  # Lets other writers at the ledger.
    return moved
