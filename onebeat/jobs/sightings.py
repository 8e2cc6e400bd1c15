"""What the ledger has seen lately: claiming workers by queue, and replicas with other ledgers.

They are kept in the ledger because they must outlast a wipe of Redis, and because a worker that
is seen there is known to share it.
"""

from collections.abc import Iterable
from typing import NamedTuple

import sqlalchemy as sa

from onebeat import presence
from onebeat.jobs.tables import sightings
from onebeat.ledger.prepared import Prepared
from onebeat.ledger.schema import replace
from onebeat.runtime import Runtime

EVERY = 5.0
ALIVE_FOR = 3 * EVERY
REMEMBERED_FOR = 600.0

_OTHER_LEDGER, _WATCHED, _QUEUE = "other ledger", "watched until", "queue "
_BROKER_DOWN = "broker down"
_NOTE = Prepared(lambda dialect: replace(dialect, sightings))
_RECENT = Prepared(sa.select(sightings).where(sightings.c.seen_at > sa.bindparam("since")))


class Sightings(NamedTuple):
    seen_at: dict[str, float]

    @property
    def split_ledger(self) -> bool:
        return _OTHER_LEDGER in self.seen_at

    @property
    def watched_until(self) -> float | None:
        """A watchdog has had time to report each incident from before then."""
        return self.seen_at.get(_WATCHED)

    def is_broker_down(self, now: float) -> bool:
        return self.seen_at.get(_BROKER_DOWN, 0) > now - EVERY

    def has_claiming_worker(self, queue: str, since: float = 0) -> bool:
        return self.seen_at.get(_QUEUE + queue, -1) >= since


def recent(db: sa.Connection, now: float) -> Sightings:
    return Sightings(dict(_RECENT.rows(db, {"since": now - REMEMBERED_FOR})))


def note_worker(runtime: Runtime, queues: Iterable[str]) -> None:
    _note(runtime, [_QUEUE + queue for queue in queues])


def forget_worker(db: sa.Connection, queue: str) -> None:
    db.execute(sa.delete(sightings).where(sightings.c.name == _QUEUE + queue))


def note_other_ledgers(runtime: Runtime) -> None:
    ledgers = {each.ledger for each in presence.processes(runtime) if each.alive and each.ledger}
    if runtime.ledger.known_as and ledgers - {runtime.ledger.known_as}:
        _note(runtime, [_OTHER_LEDGER])


def note_broker_down(runtime: Runtime) -> None:
    _note(runtime, [_BROKER_DOWN])


def note_watched(runtime: Runtime, until_ago: float) -> None:
    _note(runtime, [_WATCHED], until_ago)


def _note(runtime: Runtime, names: list[str], ago: float = 0) -> None:
    rows = [{"name": name, "seen_at": runtime.redis.now() - ago} for name in sorted(names)]
    runtime.ledger.write(lambda db: _NOTE.run(db, *rows))
