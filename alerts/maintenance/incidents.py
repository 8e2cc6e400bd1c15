"""What the passing of time does to incidents and silences."""

from functools import partial

import sqlalchemy as sa

from alerts import recurring, reports
from alerts.announcing import announce
from alerts.policy import Claim
from alerts.store import admission, muting, silences, sources
from onebeat.ledger.schema import Row
from onebeat.runtime import Runtime

_BATCH = 500


class Incidents:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._ledger, self._now = runtime, runtime.ledger, runtime.redis.now
        self._recurring = recurring.load(runtime.settings)
        self._saved: set[str] = set()

    def start_maintenance(self) -> int:
        current = list(recurring.current(self._recurring, self._now()))
        new = [silence for silence in current if silence.id not in self._saved]
        for silence in new:
            self._ledger.write(partial(silences.save, silence=silence))
        self._saved = {silence.id for silence in current}
        return len(new)

    def end_overdue(self) -> int:
        """Resolve what has stopped flapping, or was dropped by its source."""
        now, replica = self._now(), self._runtime.replica
        if not any(self._ledger.read(lambda db: sources.overdue(db, 1, now)).values()):
            return 0
        return self._ledger.write(lambda db: sources.end_overdue(db, _BATCH, now, replica))

    def release_held(self) -> int:
        now = self._now()
        holders = self._ledger.read(lambda db: muting.lapsed_holders(db, now))
        release = partial(muting.release, limit=10 * _BATCH, now=now)
        return sum(self._ledger.write(partial(release, holder=holder)) for holder in holders)

    def summarise_silences(self) -> int:
        """Tell of the alerts that were raised only while they were silenced."""
        now = self._now()

        def summarise(db: sa.Connection, silence: Row) -> None:
            if held := silences.take_owed(db, silence.id):
                summary = reports.silence_ended(silence.id, silence.reason, held)
                announce(db, self._runtime, summary, now, Claim.WAIVED)

        ended = self._ledger.read(lambda db: silences.ended_owing(db, now))
        for silence in ended:
            admission.write(self._ledger, partial(summarise, silence=silence))
        return len(ended)
