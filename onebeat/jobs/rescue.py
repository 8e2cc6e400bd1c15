"""What each beat and watchdog does while it is in touch with the ledger: it ends dead runs."""

import math
import time
from contextlib import suppress

import sqlalchemy as sa

from onebeat.errors import Unavailable
from onebeat.jobs import records, sightings, transitions
from onebeat.jobs.model import RUNNING
from onebeat.jobs.stores import Stores, attempt_name
from onebeat.jobs.tables import jobs, pending
from onebeat.runtime import Runtime

_BATCH = 100
# After the ledger's return, live runs need a moment to renew their leases or record their ends.
_LEDGER_SETTLES = 5.0
_LONGEST_GAP = 4.0
# A crash that is retaken at once must stand for long enough that a watchdog sees it.
_ON_VIEW_FOR = 6.0
_NOTE_EVERY = 2.0

_Stale = dict[tuple[str, str, str], str]
"""By (job, pending run, token): the name of the run's claim in Redis."""


class Rescuer:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._stores = runtime, runtime.part(Stores)
        self._in_touch_since, self._looked_at, self._noted_at = math.inf, -math.inf, -math.inf

    def rescue_stale_runs(self) -> None:
        """Also notes that incidents have been on view, so that a recovery may now end them."""
        self.end_dead_runs()
        clock = time.monotonic()
        if clock - self._in_touch_since > _ON_VIEW_FOR and clock - self._noted_at > _NOTE_EVERY:
            self._noted_at = clock
            sightings.note_watched(self._runtime, _ON_VIEW_FOR)

    def end_dead_runs(self) -> None:
        """Those that neither store has heard from for a whole lease."""
        stores, now = self._stores, self._stores.redis.now()
        stale = stores.ledger.read(lambda db: _stale(db, now))
        clock = time.monotonic()
        if clock - self._looked_at > _LONGEST_GAP:
            self._in_touch_since = clock
        self._looked_at = clock
        if not stale or clock - self._in_touch_since < _LEDGER_SETTLES:
            return
        dead = set(stale)
        with suppress(Unavailable):
            for run, name in stale.items():
                claims = stores.attempts if run[1] else stores.windows
                if claims.peek([name])[0].leased_until > now:
                    dead.remove(run)

        def end_them(db: sa.Connection) -> None:
            records.lock(db, (job for job, _, _ in dead))
            for run in dead.intersection(_stale(db, now)):
                transitions.abort(db, *run, transitions.LOST, now)

        if dead:
            stores.ledger.write(end_them)


def _stale(db: sa.Connection, now: float) -> _Stale:
    windows = records.jobs_where(
        db, jobs.c.token.is_not(None), jobs.c.alive_until <= now, by="alive_until", limit=_BATCH
    )
    plain = records.pending_where(
        db, pending.c.state == RUNNING, pending.c.check_at <= now, by="check_at", limit=_BATCH
    )
    return {(job.name, "", job.token or ""): job.name for job in windows} | {
        (run.job, run.id, run.token or ""): attempt_name(run.job, run.due, run.retries)
        for run in plain
    }
