"""What the ledger asks of a database. `sqlite` and `postgres` hold all that differs."""

import enum
from collections.abc import Callable
from typing import Any, TypeVar

import sqlalchemy as sa

T = TypeVar("T")
Work = Callable[[sa.Connection], T]


class Mode(enum.Enum):
    READ = enum.auto()
    WRITE = enum.auto()
    UNFLUSHED = enum.auto()
    """A write whose commit does not wait for the disk."""


class Driver:
    """Runs work on one of a few kept connections, which are opened when first needed."""

    def __init__(self, url: sa.URL, **options: Any) -> None:
        self._engine = sa.create_engine(
            url,
            poolclass=sa.NullPool,
            pool_reset_on_return=None,  # A forked child must not talk on what it drops.
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            **options,
        )
        self.dbapi = self._engine.dialect.loaded_dbapi

    def run(self, work: Work[T], mode: Mode, timeout: float) -> T:
        raise NotImplementedError

    def is_read_only(self, error: BaseException) -> bool:
        """Whether the database's `error` says that it takes no writes."""
        raise NotImplementedError

    def close_idle(self) -> None:
        raise NotImplementedError

    def abandon(self) -> None:
        """In a forked child, drop the parent's connections without a word on them."""
