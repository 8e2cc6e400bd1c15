"""The ledger on PostgreSQL, which may be far away, behind a pooler, and the app's database too.

A transaction pooler gives each transaction whichever session is free, and the app gets it next.
So behind one nothing outlives a transaction: no SET without LOCAL, and no prepared statement.
"""

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any, TypeVar

import psycopg
import sqlalchemy as sa

from onebeat import threads
from onebeat.errors import SettingsError
from onebeat.ledger.drivers import Driver, Mode, Work
from onebeat.ledger.postgres.connection import Connection
from onebeat.ledger.postgres.patience import Patience, current_patience

T = TypeVar("T")

IDLE_SECONDS = 10.0
_CONNECTIONS = 4


class PostgreSQL(Driver):
    def __init__(self, url: sa.URL) -> None:
        try:  # Another library's option, such as ?schema=, would pass for an outage without end.
            psycopg.conninfo.make_conninfo(**dict.fromkeys(url.query, "0"))
        except psycopg.ProgrammingError as error:
            raise SettingsError(f"database_url: {str(error).strip()}") from None
        connect_args = {
            "connect_timeout": url.query.get("connect_timeout", 3),
            "client_encoding": "utf8",
            "prepare_threshold": None,
        }
        super().__init__(url, use_native_hstore=False, connect_args=connect_args)
        sa.event.listen(self._engine, "do_connect", self._connect)
        self._opened: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._slots = threading.Semaphore(_CONNECTIONS)
        self._succeeded_at = 0.0
        self._idle: list[tuple[float, sa.Connection]] = []  # With since when, the oldest first.
        self._lock = threading.Lock()
        self._is_reaping = False

    def run(self, work: Work[T], mode: Mode, timeout: float) -> T:
        token = current_patience.set(patience := Patience(timeout))
        try:
            with self._slot(patience):
                # Again after a deadlock, or on an idle connection that a restart has killed.
                for _ in range(_CONNECTIONS):
                    with contextlib.suppress(psycopg.OperationalError, sa.exc.OperationalError):
                        return self._attempt(work, mode, patience)
                return self._attempt(work, mode, patience)
        finally:
            current_patience.reset(token)

    def is_read_only(self, error: BaseException) -> bool:
        return isinstance(error, psycopg.errors.ReadOnlySqlTransaction)

    def close_idle(self, since_before: float = float("inf")) -> None:
        with self._lock:
            old = [db for since, db in self._idle if since < since_before]
            del self._idle[: len(old)]
        for db in old:
            db.invalidate()

    def abandon(self) -> None:
        # Dropping a connection closes it, which would tell the server to end the parent's session.
        with open(os.devnull, "rb") as nowhere:
            for connection in self._opened:
                if not connection.closed:
                    os.dup2(nowhere.fileno(), connection.fileno(), inheritable=False)
        self._idle = []

    @contextlib.contextmanager
    def _slot(self, patience: Patience) -> Iterator[None]:
        """Waiting behind calls that succeed is not the ledger's silence."""
        while not self._slots.acquire(timeout=patience.left()):
            patience.heard_at = max(patience.heard_at, self._succeeded_at)
        patience.heard_at = max(patience.heard_at, self._succeeded_at)
        try:
            yield
            self._succeeded_at = time.monotonic()
        finally:
            self._slots.release()

    def _attempt(self, work: Work[T], mode: Mode, patience: Patience) -> T:
        with self._lock:
            db = self._idle.pop()[1] if self._idle else None
        db = db or self._engine.connect()
        raw: Any = db.connection.driver_connection
        try:
            if mode is not Mode.READ:
                raw.begin(patience.timeout, durable=mode is Mode.WRITE)
            result = work(db)
            if mode is not Mode.READ:
                raw.finish()
            return result
        except BaseException:
            raw.reset()
            raise
        finally:
            if raw.is_idle:
                self._keep(db)
            else:
                db.invalidate()

    def _connect(self, _dialect: Any, _record: Any, args: Any, options: Any) -> Connection:
        """On another thread, because a name's lookup has no timeout."""
        patience = current_patience.get()
        connection = threads.within(
            patience.left(), lambda: threads.natively(lambda: Connection.connect(*args, **options))
        )
        patience.heard_at = time.monotonic()
        self._opened.add(connection)
        return connection

    def _keep(self, db: sa.Connection) -> None:
        with self._lock:
            self._idle.append((time.monotonic(), db))
            was_reaping, self._is_reaping = self._is_reaping, True
        if not was_reaping:
            with contextlib.suppress(RuntimeError):  # The process is exiting.
                threads.spawn("ledger-idle", self._reap)

    def _reap(self) -> None:
        """Close what lies idle: a hundred web processes would use up the server's connections."""
        while True:
            time.sleep(IDLE_SECONDS / 4)
            self.close_idle(time.monotonic() - IDLE_SECONDS)
            with self._lock:
                if not self._idle:
                    self._is_reaping = False
                    return
