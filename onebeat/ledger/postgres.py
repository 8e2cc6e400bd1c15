"""The ledger on PostgreSQL, which may be far away, behind a pooler, and the app's database too.

A transaction pooler gives each transaction whichever session is free, and the app gets it next.
So nothing outlives a transaction: no SET without LOCAL, and no prepared statement.
"""

import contextlib
import os
import selectors
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import psycopg
import sqlalchemy as sa

from onebeat import threads
from onebeat.errors import SettingsError, describe
from onebeat.ledger.drivers import Driver, Work

T = TypeVar("T")

IDLE_SECONDS = 10.0
_CONNECTIONS = 4
_LONGEST_CALL = 4
"""In timeouts."""


class _Patience:
    """How much longer one call may wait: `timeout` from the last answer, up to a limit in all."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.heard_at = time.monotonic()
        self._limit = self.heard_at + _LONGEST_CALL * timeout

    def left(self) -> float:
        left = min(self.heard_at + self.timeout, self._limit) - time.monotonic()
        if left <= 0:
            raise TimeoutError("no answer in time")
        return left


_patience: ContextVar[_Patience] = ContextVar("patience")


class _Cursor(psycopg.Cursor[Any]):
    def execute(self, *args: Any, **options: Any) -> Any:
        cast(_Connection, self.connection).flush()
        return super().execute(*args, **options)

    def executemany(self, *args: Any, **options: Any) -> None:
        cast(_Connection, self.connection).flush()
        super().executemany(*args, **options)


class _Connection(psycopg.Connection[Any]):
    """Statements whose answers nobody reads are deferred, and share a later one's round trip."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.cursor_factory = _Cursor
        self.deferred: list[str] = []
        self._plain = psycopg.Cursor(self)
        self._escape = psycopg.pq.Escaping(self.pgconn).escape_literal

    def defer(self, sql: str, values: Sequence[Mapping[str, Any]]) -> None:
        head, values_of, row = sql.partition(" VALUES ")
        if values_of and " ON CONFLICT " not in row:  # One INSERT is planned once for all its rows.
            self.deferred.append(head + values_of + ",".join(self._filled(row, values)))
        else:
            self.deferred += self._filled(sql, values)

    def fetch_after_deferred(
        self, sql: str, values: Sequence[Mapping[str, Any]]
    ) -> tuple[psycopg.Cursor[Any], list[Any]]:
        """The cursor, at its last result, and the rows of `sql` for each of `values`."""
        earlier = len(self.deferred)
        self.deferred += self._filled(sql, values)
        self.flush()
        cursor = self._plain
        for _ in range(earlier):
            cursor.nextset()
        found = cursor.fetchall()
        while cursor.nextset():
            found += cursor.fetchall()
        return cursor, found

    def flush(self) -> None:
        if self.deferred:
            script, self.deferred = ";".join(self.deferred), []
            self._plain.execute(script.encode())

    def _filled(self, sql: str, values: Sequence[Mapping[str, Any]]) -> list[str]:
        """Only a query with no parameters can hold several statements."""
        return [sql % {name: self._literal(v) for name, v in each.items()} for each in values]

    def _literal(self, value: object) -> str:
        if value is None:
            return "NULL"
        if isinstance(value, str):
            if "\0" in value:  # libpq would end the text there.
                raise psycopg.DataError("PostgreSQL's text cannot hold NUL")
            return bytes(self._escape(value.encode())).decode()
        if type(value) in (int, bool):
            return f"({value})"
        return psycopg.sql.quote(value, self) if type(value) is not float else f"'{value}'::float8"

    def wait(self, gen: Any, *_: Any, **__: Any) -> Any:
        """Every exchange waits here. psycopg's own has no timeout, and may halt all greenlets."""
        try:
            wanted = next(gen)
            while True:
                wanted = gen.send(self._until_ready(wanted))
        except StopIteration as end:
            return end.value

    def _until_ready(self, wanted: int) -> int:
        try:
            patience = _patience.get()
            with selectors.DefaultSelector() as selector:
                selector.register(self.pgconn.socket, wanted)
                while not (ready := selector.select(patience.left())):
                    pass
        except BaseException:  # In the middle of an exchange, it is of no more use.
            self.pgconn.finish()
            raise
        patience.heard_at = time.monotonic()
        return ready[0][1]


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
        super().__init__(
            url, paramstyle="pyformat", use_native_hstore=False, connect_args=connect_args
        )
        sa.event.listen(self._engine, "do_connect", self._connect)
        self._opened: weakref.WeakSet[_Connection] = weakref.WeakSet()
        self._slots = threading.Semaphore(_CONNECTIONS)
        self._succeeded_at = 0.0
        self._idle: list[tuple[float, sa.Connection]] = []  # With since when, the oldest first.
        self._lock = threading.Lock()
        self._is_reaping = False

    def run(self, work: Work[T], write: bool, timeout: float) -> T:
        token = _patience.set(patience := _Patience(timeout))
        try:
            with self._slot(patience):
                # Again after a deadlock, or on an idle connection that a restart has killed.
                for _ in range(_CONNECTIONS):
                    with contextlib.suppress(psycopg.OperationalError, sa.exc.OperationalError):
                        return self._attempt(work, write, patience)
                return self._attempt(work, write, patience)
        finally:
            _patience.reset(token)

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
    def _slot(self, patience: _Patience) -> Iterator[None]:
        """Waiting behind calls that succeed is not the ledger's silence."""
        while not self._slots.acquire(timeout=patience.left()):
            patience.heard_at = max(patience.heard_at, self._succeeded_at)
        patience.heard_at = max(patience.heard_at, self._succeeded_at)
        try:
            yield
            self._succeeded_at = time.monotonic()
        finally:
            self._slots.release()

    def _attempt(self, work: Work[T], write: bool, patience: _Patience) -> T:
        with self._lock:
            db = self._idle.pop()[1] if self._idle else None
        db = db or self._engine.connect()
        raw: Any = db.connection.driver_connection
        try:
            if not write:
                return work(db)
            raw.deferred += [
                # A replica that is cut off must not keep its row locks until TCP notices,
                # nor a statement go on waiting for a lock when its caller has left.
                "BEGIN",
                "SET LOCAL idle_in_transaction_session_timeout = '5s'",
                f"SET LOCAL statement_timeout = {round(patience.timeout * 1000) + 1000}",
            ]
            result = work(db)
            raw.flush()
            patience.left()
            _commit(raw)
            return result
        except Exception:
            with contextlib.suppress(Exception):
                raw.rollback()
            raise
        finally:
            raw.deferred.clear()
            if raw.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                self._keep(db)
            else:
                db.invalidate()

    def _connect(self, _dialect: Any, _record: Any, args: Any, options: Any) -> _Connection:
        """On another thread, because a name's lookup has no timeout."""
        patience = _patience.get()
        connection = threads.within(
            patience.left(), lambda: threads.natively(lambda: _Connection.connect(*args, **options))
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


def _commit(raw: Any) -> None:
    try:
        raw.commit()
    except Exception as error:  # It may have gone through, so it must not be tried again.
        raise ConnectionError(f"a commit is in doubt: {describe(error)}") from None
