"""One connection to PostgreSQL, which spends few round trips and never waits without a deadline."""

import selectors
import time
from collections.abc import Callable, Sequence
from typing import Any, cast

import psycopg
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from onebeat.errors import describe
from onebeat.ledger.postgres.patience import current_patience
from onebeat.ledger.prepared import Compiled, Values
from onebeat.threads import green_library

_FEW_ROWS = 4
# A plan that suited a table of ten rows may read all of it after a burst.
_REPLAN_EVERY = 3.0


class _Cursor(psycopg.Cursor[Any]):
    def execute(self, *args: Any, **options: Any) -> Any:
        cast(Connection, self.connection).flush()
        return super().execute(*args, **options)

    def executemany(self, *args: Any, **options: Any) -> None:
        cast(Connection, self.connection).flush()
        super().executemany(*args, **options)


class Connection(psycopg.Connection[Any]):
    """Statements whose answers nobody reads are deferred, and share a later one's round trip.

    Only a query with no parameters can hold several statements, so their values go as literals.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.cursor_factory = _Cursor
        self._deferred: list[str] = []
        self._owns_session: bool | None = None
        self._prepared_as: dict[Compiled, str] = {}
        self._planned_at = time.monotonic()
        self._escape = psycopg.pq.Escaping(self.pgconn).escape_literal
        self._loader = psycopg.adapt.Transformer(self)
        self._quotes: dict[type, Callable[[Any], str]] = {
            str: self._quote_text,
            float: "'{}'".format,
            int: "({})".format,
            bool: str,
            type(None): lambda _: "NULL",
        }

    def begin(self, timeout: float, durable: bool) -> None:
        self._deferred += [
            # A replica that is cut off must not keep its row locks until TCP notices,
            # nor a statement go on waiting for a lock when its caller has left.
            "BEGIN",
            "SET LOCAL idle_in_transaction_session_timeout = '5s'",
            f"SET LOCAL statement_timeout = {round(timeout * 1000) + 1000}",
        ]
        if not durable:
            self._deferred.append("SET LOCAL synchronous_commit = off")

    def defer(self, statement: Compiled, values: Values) -> None:
        rows = [self._literals(statement.arguments(each)) for each in values]
        head, values_of, row = statement.sql.partition(" VALUES ")
        if values_of and " ON CONFLICT " not in row and len(rows) > _FEW_ROWS:
            self._deferred.append(head + values_of + ",".join(row.format(*each) for each in rows))
        else:
            self._defer_each(statement, rows)

    def fetch(self, statement: Compiled, values: Values) -> list[Any]:
        """The rows of `statement` for each of `values`."""
        self._defer_each(statement, [self._literals(statement.arguments(v)) for v in values])
        found: list[Any] = []
        for result in self.flush()[-len(values) :]:
            if result.ntuples:
                self._loader.set_pgresult(result)
                found += self._loader.load_rows(0, result.ntuples, statement.make_row)
        return found

    def flush(self) -> list[PGresult]:
        """Send what was deferred, and return a result for each statement."""
        if not self._deferred:
            return []
        script, self._deferred, pgconn = ";".join(self._deferred), [], self.pgconn
        pgconn.send_query(script.encode())
        while pgconn.flush():
            self._until_ready(selectors.EVENT_READ | selectors.EVENT_WRITE)
            pgconn.consume_input()
        results = []
        while True:
            while pgconn.is_busy():
                self._until_ready(selectors.EVENT_READ)
                pgconn.consume_input()
            if (result := pgconn.get_result()) is None:
                break
            results.append(result)
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
        return results

    def finish(self) -> None:
        """Commit, along with the last statements.

        A server that hangs may act on a COMMIT long after its caller has given up. So COMMIT is
        sent only to one that has just answered.
        """
        if self.is_idle:
            self.flush()
        current_patience.get().left()
        self._deferred.append("COMMIT")
        try:
            self.flush()
        except Exception as error:
            if self.closed:  # It may have gone through, so it must not be tried again.
                raise ConnectionError(f"a commit is in doubt: {describe(error)}") from None
            raise

    def reset(self) -> None:
        """After an error, which may have come before or after a PREPARE."""
        self._deferred = [] if self.is_idle else ["ROLLBACK"]
        self._deferred += ["DEALLOCATE ALL"] if self._prepared_as else []
        self._prepared_as = {}
        try:
            self.flush()
        except Exception:
            self.pgconn.finish()

    @property
    def is_idle(self) -> bool:
        """Whether it is open, with no transaction under way."""
        return self.pgconn.transaction_status == TransactionStatus.IDLE

    def wait(self, gen: Any, *_: Any, **__: Any) -> Any:
        """psycopg's exchanges wait here. Its own wait has no timeout, and may halt greenlets."""
        try:
            wanted = next(gen)
            while True:
                wanted = gen.send(self._until_ready(wanted))
        except StopIteration as end:
            return end.value

    def _defer_each(self, statement: Compiled, rows: Sequence[Sequence[str]]) -> None:
        """Planning costs more than running, so prepare `statement` where that leaves no trace."""
        if self._owns_session is None:
            # A pooler lends out the server's sessions, and greets a client with a made-up pid.
            self._deferred.append("SELECT pg_backend_pid()")
            self._owns_session = self.flush()[-1].get_value(0, 0) == b"%d" % self.pgconn.backend_pid
        if not self._owns_session:
            self._deferred += (statement.sql.format(*row) for row in rows)
            return
        if (now := time.monotonic()) > self._planned_at + _REPLAN_EVERY:
            self._planned_at = now
            self._deferred.append("DISCARD PLANS")
        if not (name := self._prepared_as.get(statement)):
            name = self._prepared_as[statement] = f"onebeat_{len(self._prepared_as)}"
            numbered = statement.sql.format(*(f"${n + 1}" for n in range(len(rows[0]))))
            self._deferred.append(f"PREPARE {name} AS {numbered}")
        for row in rows:
            self._deferred.append(f"EXECUTE {name}({','.join(row)})" if row else f"EXECUTE {name}")

    def _literals(self, values: Sequence[object]) -> list[str]:
        quotes, other = self._quotes, self._quote_other
        return [quotes.get(type(value), other)(value) for value in values]

    def _quote_text(self, text: str) -> str:
        if "\0" in text:  # libpq would end the text there.
            raise psycopg.DataError("PostgreSQL's text cannot hold NUL")
        return str(self._escape(text.encode()), "utf-8")

    def _quote_other(self, value: object) -> str:
        return self._quote_text(value) if isinstance(value, str) else psycopg.sql.quote(value, self)

    def _until_ready(self, wanted: int) -> int:
        try:
            patience = current_patience.get()
            # The default is epoll, which costs four system calls for one wait.
            kind = selectors.DefaultSelector if green_library() else selectors.PollSelector
            with kind() as selector:
                selector.register(self.pgconn.socket, wanted)
                while not (ready := selector.select(patience.left())):
                    pass
        except BaseException:  # In the middle of an exchange, it is of no more use.
            self.pgconn.finish()
            raise
        patience.heard_at = time.monotonic()
        return ready[0][1]
