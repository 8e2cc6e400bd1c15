"""The ledger's connections, and all that differs between SQLite and PostgreSQL."""

import contextlib
import os
import sqlite3
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from queue import Empty, LifoQueue
from typing import Any, Literal, TypeVar

import sqlalchemy as sa

from onebeat.errors import SettingsError, describe
from onebeat.threads import within

T = TypeVar("T")
Work = Callable[[sa.Connection], T]


class Driver:
    """Runs work on one of a few kept connections, which are opened when first needed."""

    begin: str
    paramstyle: Literal["named", "pyformat"]
    size: int

    def __init__(self, url: sa.URL, **connect_args: Any) -> None:
        self._engine = sa.create_engine(
            url,
            poolclass=sa.NullPool,
            pool_reset_on_return=None,  # A forked child must not talk on what it drops.
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            paramstyle=self.paramstyle,
            connect_args=connect_args,
        )
        self.dbapi = self._engine.dialect.loaded_dbapi
        self._slots = self._empty_slots()

    def run(self, work: Work[T], write: bool, deadline: float) -> T:
        raise NotImplementedError

    def forget_connections(self) -> None:
        """Make sure that the next work does not wait on a connection that has failed."""

    def _empty_slots(self) -> LifoQueue[sa.Connection | None]:
        slots: LifoQueue[sa.Connection | None] = LifoQueue()
        for _ in range(self.size):
            slots.put(None)
        return slots

    def close(self) -> None:
        idle = []
        with contextlib.suppress(Empty):
            while True:
                idle.append(self._slots.get_nowait())
        for db in idle:
            if db:
                db.invalidate()
            self._slots.put(None)

    def _connect(self) -> sa.Connection:
        raise NotImplementedError

    def _before_commit(self, deadline: float) -> None:
        """The last moment at which the work can be undone."""

    def _attempt(self, work: Work[T], write: bool, deadline: float) -> T:
        slots = self._slots
        try:
            db = slots.get(timeout=max(deadline - time.monotonic(), 0))
        except Empty:
            raise TimeoutError("no answer in time") from None
        raw: Any = None
        try:
            db = db or self._connect()
            raw = db.connection.driver_connection
            if not write:
                return work(db)
            raw.execute(self.begin)
            result = work(db)
            self._before_commit(deadline)
            self._commit(raw)
            return result
        except BaseException:
            try:
                if raw:
                    raw.rollback()
            except Exception:
                db = None
            raise
        finally:
            slots.put(db if db and not db.invalidated else None)

    def _commit(self, raw: Any) -> None:
        raw.commit()


class SQLite(Driver):
    """One connection a process, on the caller's thread: only the file's lock can keep it."""

    begin = "BEGIN IMMEDIATE"
    paramstyle = "named"
    size = 1

    def __init__(self, url: sa.URL) -> None:
        if url.database in (None, "", ":memory:"):
            raise SettingsError("database_url: must name a file, as in sqlite:///ledger.db")
        self._folder = Path(url.database or "").parent
        super().__init__(url, timeout=0, check_same_thread=False)
        _open_files.add(self)

    def run(self, work: Work[T], write: bool, deadline: float) -> T:
        # SQLite's own wait backs off to 100 ms, which starves one writer beside a busy one.
        pause = 0.0001
        while True:
            try:
                return self._attempt(work, write, deadline)
            except (sqlite3.OperationalError, sa.exc.OperationalError) as error:
                code = getattr(getattr(error, "orig", error), "sqlite_errorcode", 0)
                if code & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            time.sleep(pause)
            pause = min(pause * 1.2, 0.002)

    def _connect(self) -> sa.Connection:
        self._folder.mkdir(parents=True, exist_ok=True)
        db = self._engine.connect()
        try:
            # One alert changes ten pages, and its commit writes each of them whole.
            db.exec_driver_sql("PRAGMA page_size = 2048")
            db.exec_driver_sql("PRAGMA wal_autocheckpoint = 4000").close()
            db.exec_driver_sql("PRAGMA journal_mode = WAL").close()
            db.exec_driver_sql("PRAGMA synchronous = FULL")
        except BaseException:
            db.close()
            raise
        return db


class PostgreSQL(Driver):
    """On another thread, because libpq cannot time out a server that has stopped answering."""

    begin = "BEGIN"
    paramstyle = "pyformat"
    size = 4

    def __init__(self, url: sa.URL) -> None:
        timeout = url.query.get("connect_timeout", 3)
        super().__init__(url, connect_timeout=timeout, client_encoding="utf8")
        try:  # Another library's option, such as ?schema=, would pass for an outage without end.
            self.dbapi.conninfo.make_conninfo(**dict.fromkeys(url.query, "0"))
        except self.dbapi.ProgrammingError as error:
            raise SettingsError(f"database_url: {str(error).strip()}") from None

    def run(self, work: Work[T], write: bool, deadline: float) -> T:
        return within(deadline - time.monotonic(), lambda: self._insist(work, write, deadline))

    def forget_connections(self) -> None:
        self._slots = self._empty_slots()

    def _insist(self, work: Work[T], write: bool, deadline: float) -> T:
        """Try again after a deadlock, or on an idle connection that a restart has killed."""
        operational = (self.dbapi.OperationalError, sa.exc.OperationalError)
        for _ in range(self.size):
            with contextlib.suppress(*operational):
                return self._attempt(work, write, deadline)
            self._before_commit(deadline)
        return self._attempt(work, write, deadline)

    def _before_commit(self, deadline: float) -> None:
        if time.monotonic() > deadline:  # The caller has gone on as if this had failed.
            raise TimeoutError("no answer in time")

    def _commit(self, raw: Any) -> None:
        try:
            raw.commit()
        except Exception as error:  # It may have gone through, so it must not be tried again.
            raise ConnectionError(f"a commit is in doubt: {describe(error)}") from None

    def _connect(self) -> sa.Connection:
        db = self._engine.connect()
        # A replica that is cut off must not keep its row locks until TCP notices.
        db.exec_driver_sql("SET idle_in_transaction_session_timeout = '5s'")
        # A plan that was prepared while a table was small must not scan it whole in a burst.
        db.exec_driver_sql("SET enable_seqscan = off; SET jit = off")
        return db


def driver_for(database_url: str) -> Driver:
    try:
        url = sa.make_url(database_url)
        return SQLite(url) if url.get_backend_name() == "sqlite" else PostgreSQL(url)
    except ImportError as error:
        raise SettingsError(
            f"database_url: {error}; install Onebeat with its `postgres` extra"
        ) from None
    except sa.exc.ArgumentError as error:
        raise SettingsError(f"database_url: {describe(error)}") from None


# A child inherits SQLite's record of the file's locks but not the locks, and may then corrupt
# it even through a new connection. So none is open during a fork.
_open_files: weakref.WeakSet[SQLite] = weakref.WeakSet()
_paused: list[SQLite] = []


def _close_before_fork() -> None:
    for driver in list(_open_files):
        db = driver._slots.get()
        _paused.append(driver)
        if db:
            db.invalidate()


def _resume_after_fork() -> None:
    while _paused:
        _paused.pop()._slots.put(None)


def _forget_after_fork() -> None:
    _paused.clear()
    for driver in _open_files:
        driver._slots = driver._empty_slots()


os.register_at_fork(
    before=_close_before_fork, after_in_parent=_resume_after_fork, after_in_child=_forget_after_fork
)
