"""The one place that opens the user's own database.

Each transaction has a connection of its own. So none crosses a fork, none idles in a production
server between runs, and what a transaction sets cannot leak through a pooler.
"""

import os
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from onebeat import durations
from onebeat.errors import SettingsError, Unavailable, Unreachable, describe
from onebeat.threads import within

TIMEOUT = 30.0
_CONNECT_TIMEOUT = 5
# The server gets this long past the timeout to say so itself, before the connection is cut.
_GRACE = 1.0


class Rejected(Unavailable):
    """The database answered, and refused a statement: a missing column, say."""


def reading(url: str | None, timeout: float = TIMEOUT) -> AbstractContextManager[sa.Connection]:
    """A transaction that cannot write, and that is ended after `timeout` seconds in all.

    A fault of the database, inside the block too, is raised as `Unavailable` or `Rejected`.
    """
    return _transaction(url, timeout, write=False)


def writing(url: str | None, timeout: float = TIMEOUT) -> AbstractContextManager[sa.Connection]:
    """Like `reading`, but it may write, and commits if the block ends without an error."""
    return _transaction(url, timeout, write=True)


def stream(db: sa.Connection, query: str) -> tuple[list[str], Iterator[Sequence[Any]]]:
    """The columns of one SELECT, and its rows as they come. `%` and `:` in it are only text."""
    driver: Any = db.connection.driver_connection
    if db.dialect.name == "sqlite":
        cursor = driver.execute(query)
        return [column[0] for column in cursor.description or ()], cursor

    from psycopg import capabilities

    # Declaring a cursor runs nothing, takes only a SELECT, and names the columns. The rows are
    # not read through it: it never gets a parallel plan, which can be several times faster.
    with driver.cursor("onebeat") as declared:
        columns = [column.name for column in declared.execute(query).description or ()]
    return columns, driver.cursor().stream(
        query, size=500 if capabilities.has_stream_chunked() else 1
    )


@contextmanager
def _transaction(url: str | None, timeout: float, *, write: bool) -> Iterator[sa.Connection]:
    late = threading.Event()
    with _connect(url) as db, _watch(db, timeout + _GRACE, late):
        driver = db.connection.driver_connection
        begin = _begin_sqlite if db.dialect.name == "sqlite" else _begin_postgresql
        try:
            begin(db, timeout, write)
            yield db
            if write:
                db.commit()
        except (sa.exc.DBAPIError, db.dialect.loaded_dbapi.Error) as error:
            raise _failure(error, driver, timeout, late.is_set()) from None
        finally:
            db.invalidate()  # Closes it without a ROLLBACK, which a hung server would not answer.


def _connect(url: str | None) -> sa.Connection:
    if not url:
        raise SettingsError("app_database_url: is required by queries and reconcile")
    engine = _engine(url)
    if engine.name == "sqlite" and not Path(str(engine.url.database)).is_file():
        raise Unreachable(f"{Unreachable.WORDS}: there is no database at {engine.url.database}")
    try:
        return within(_CONNECT_TIMEOUT + _GRACE, engine.connect)
    except (sa.exc.DBAPIError, TimeoutError) as error:
        raise Unreachable(f"{Unreachable.WORDS}: {_words(error)}") from None


@lru_cache(maxsize=8)
def _engine(text: str) -> sa.Engine:
    malformed = "app_database_url: is not a URL; in a password, percent-encode @ : / ? and #"
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise SettingsError(malformed) from None

    options: dict[str, Any]
    if url.get_backend_name() == "sqlite":
        options = {"check_same_thread": False, "isolation_level": None}
    elif url.get_backend_name() == "postgresql":
        options = {
            "connect_timeout": _CONNECT_TIMEOUT,
            "fallback_application_name": "onebeat",
            "prepare_threshold": None,
        }
    else:
        raise SettingsError("app_database_url: must begin with postgresql:// or sqlite://")
    try:
        return sa.create_engine(url, poolclass=sa.NullPool, connect_args=options)
    except ImportError:
        raise SettingsError("app_database_url: needs Onebeat's `postgres` extra") from None
    except (sa.exc.ArgumentError, ValueError):
        raise SettingsError(f"{malformed}; a file is sqlite:///path") from None


def _begin_sqlite(db: sa.Connection, timeout: float, write: bool) -> None:
    # SQLite stores any bytes as text, and one damaged value must not cost the whole result.
    driver: Any = db.connection.driver_connection
    driver.text_factory = partial(str, encoding="utf-8", errors="replace")
    db.exec_driver_sql(f"PRAGMA busy_timeout = {_milliseconds(timeout)}")
    db.exec_driver_sql(f"PRAGMA query_only = {not write}")
    db.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")


def _begin_postgresql(db: sa.Connection, timeout: float, write: bool) -> None:
    db.exec_driver_sql(
        f"SET LOCAL statement_timeout = {_milliseconds(timeout)};"
        # If this process freezes, the server takes back its locks and its snapshot.
        f"SET LOCAL idle_in_transaction_session_timeout = {_milliseconds(timeout + 2 * _GRACE)}"
        + ("" if write else "; SET TRANSACTION READ ONLY")
    )


def _milliseconds(seconds: float) -> int:
    return min(round(seconds * 1000), 2**31 - 1)


@contextmanager
def _watch(db: sa.Connection, seconds: float, late: threading.Event) -> Iterator[None]:
    """Cut `db` off after `seconds`. A hung server keeps no statement timeout, and SQLite none."""
    driver: Any = db.connection.driver_connection

    def cut(sock: socket.socket) -> None:
        late.set()
        with suppress(OSError):
            sock.shutdown(socket.SHUT_RDWR)

    with ExitStack() as stack:
        if db.dialect.name == "sqlite":
            driver.set_progress_handler(late.is_set, 100_000)
            timer = threading.Timer(seconds, late.set)
        else:
            sock = stack.enter_context(socket.socket(fileno=os.dup(driver.fileno())))
            timer = threading.Timer(seconds, cut, [sock])
        timer.daemon = True
        timer.start()
        stack.callback(timer.cancel)
        yield


def _failure(error: Exception, driver: Any, timeout: float, late: bool) -> Unavailable:
    cause, words = getattr(error, "orig", error), _words(error)
    if late or getattr(cause, "sqlstate", None) == "57014":  # query_canceled
        return Unavailable(f"app_database_url: no result within {durations.spell(timeout)}")
    if getattr(driver, "closed", False):
        return Unreachable(f"{Unreachable.WORDS}: {words}")
    passing = words == "database is locked"
    return (Unavailable if passing else Rejected)(f"app_database_url: {words}")


def _words(error: Exception) -> str:
    """The server's message and hint, without the statement that PostgreSQL would quote."""
    cause = getattr(error, "orig", error)
    details = getattr(cause, "diag", None)
    if details and details.message_primary:
        cause = ". ".join(filter(None, (details.message_primary, details.message_hint)))
    return describe(Unavailable(cause))
