"""The logins that have been ended.

A login is a signed cookie, so it needs no store and works while they are down. Its end is written
to both stores, and holds on every replica that can reach either.
"""

import contextlib
import threading

import sqlalchemy as sa

from onebeat.errors import Unavailable
from onebeat.ledger.schema import replace
from onebeat.runtime import Runtime
from onebeat.threads import repeat
from onebeat_ops.tables import logouts

LOGIN_LASTS = 30 * 86400
_DEADLINE = 1.5


class Logouts:
    def __init__(self, runtime: Runtime) -> None:
        self._redis, self._ledger = runtime.redis, runtime.ledger
        self._unsaved: set[str] = set()
        self._lock = threading.Lock()
        repeat("logouts", self._save_the_rest, 1, until=runtime.closed)

    def end(self, login: str) -> bool:
        """Returns whether a store has it yet. One that is down gets it when it returns."""
        with self._lock:
            self._unsaved.add(login)
        return self._save(login) > 0

    def has_ended(self, login: str) -> bool:
        if login in self._unsaved:
            return True
        with contextlib.suppress(Unavailable):
            if self._redis.call("EXISTS", self._key(login)):
                return True
        with contextlib.suppress(Unavailable):
            query = sa.select(logouts.c.login).where(logouts.c.login == login)
            return bool(self._ledger.read(lambda db: db.scalar(query), _DEADLINE))
        return False

    def _save(self, login: str) -> int:
        now, stores = self._redis.now(), 0

        def work(db: sa.Connection) -> None:
            db.execute(logouts.delete().where(logouts.c.expires_at < now))
            row = {"login": login, "expires_at": now + LOGIN_LASTS}
            db.execute(replace(db.dialect.name, logouts), row)

        with contextlib.suppress(Unavailable):
            self._redis.call("SET", self._key(login), 1, "EX", LOGIN_LASTS)
            stores += 1
        with contextlib.suppress(Unavailable):
            self._ledger.write(work, _DEADLINE)
            stores += 1
        if stores == 2:
            with self._lock:
                self._unsaved.discard(login)
        return stores

    def _save_the_rest(self) -> None:
        with self._lock:
            unsaved = list(self._unsaved)
        for login in unsaved:
            self._save(login)

    def _key(self, login: str) -> str:
        return self._redis.key(f"logout:{login}")
