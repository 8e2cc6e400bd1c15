"""The ledger in a file: one connection a process, which only the file's lock can hold up."""

import os
import sqlite3
import threading
import time
import weakref
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa

from onebeat.errors import SettingsError
from onebeat.ledger.drivers import Driver, Mode, Work

T = TypeVar("T")


class SQLite(Driver):
    def __init__(self, url: sa.URL) -> None:
        if url.database in (None, "", ":memory:"):
            raise SettingsError("database_url: must name a file, as in sqlite:///ledger.db")
        connect_args = {"timeout": 0, "check_same_thread": False}
        super().__init__(url, connect_args=connect_args)
        self._folder = Path(url.database or "").parent
        self._db: sa.Connection | None = None
        self._last_write: Mode | None = None
        self._lock = threading.Lock()
        _open_files.add(self)

    def run(self, work: Work[T], mode: Mode, timeout: float) -> T:
        deadline = time.monotonic() + timeout
        # SQLite's own wait backs off to 100 ms, which starves one writer beside a busy one.
        pause = 0.0001
        while True:
            try:
                return self._attempt(work, mode, deadline)
            except (sqlite3.OperationalError, sa.exc.OperationalError) as error:
                code = getattr(getattr(error, "orig", error), "sqlite_errorcode", 0)
                if code & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            time.sleep(pause)
            pause = min(pause * 1.2, 0.002)

    def is_read_only(self, error: BaseException) -> bool:
        return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_READONLY

    def close_idle(self) -> None:
        if self._lock.acquire(blocking=False):
            self._disconnect()
            self._lock.release()

    def _attempt(self, work: Work[T], mode: Mode, deadline: float) -> T:
        if not self._lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
            raise TimeoutError("no answer in time")
        raw: Any = None
        try:
            db = self._db = self._db if self._db and not self._db.invalidated else self._connect()
            raw = db.connection.driver_connection
            if mode is Mode.READ:
                return work(db)
            if mode is not self._last_write:
                raw.execute(f"PRAGMA synchronous = {'FULL' if mode is Mode.WRITE else 'NORMAL'}")
                self._last_write = mode
            raw.execute("BEGIN IMMEDIATE")
            result = work(db)
            raw.commit()
            return result
        except BaseException:
            try:
                if raw:
                    raw.rollback()
            except Exception:
                self._db = None
            raise
        finally:
            self._lock.release()

    def _disconnect(self) -> None:
        db, self._db = self._db, None
        if db:
            db.invalidate()

    def _connect(self) -> sa.Connection:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._last_write = None
        db = self._engine.connect()
        try:
            # One alert changes a dozen pages, and its commit writes each of them whole.
            db.exec_driver_sql("PRAGMA page_size = 2048")
            db.exec_driver_sql("PRAGMA wal_autocheckpoint = 4000").close()
            db.exec_driver_sql("PRAGMA journal_mode = WAL").close()
        except BaseException:
            db.close()
            raise
        return db


# A child inherits SQLite's record of the file's locks but not the locks, and may then corrupt
# it even through a new connection. So none is open during a fork.
_open_files: weakref.WeakSet[SQLite] = weakref.WeakSet()
_paused: dict[int, list[SQLite]] = {}


def _close_before_fork() -> None:
    paused = _paused[threading.get_ident()] = []
    for driver in sorted(_open_files, key=id):  # One order, in case two threads fork at once.
        driver._lock.acquire()
        paused.append(driver)
        driver._disconnect()


def _resume_after_fork() -> None:
    for driver in _paused.pop(threading.get_ident(), ()):
        driver._lock.release()


def _forget_after_fork() -> None:
    _paused.clear()
    for driver in _open_files:
        driver._lock = threading.Lock()


os.register_at_fork(
    before=_close_before_fork, after_in_parent=_resume_after_fork, after_in_child=_forget_after_fork
)
