"""The ledger: Onebeat's own SQL tables, behind calls that have deadlines."""

from typing import TypeVar

import sqlalchemy as sa

from onebeat.breaker import Breaker
from onebeat.errors import SettingsError, Unavailable, describe
from onebeat.ledger import migrations
from onebeat.ledger.drivers import Driver, Mode, Work
from onebeat.ledger.schema import identity, touch
from onebeat.threads import within

T = TypeVar("T")

DEADLINE = 5.0
SHORT_DEADLINE = 1.5
"""For a call that an alert or a job waits for."""
MIGRATION_DEADLINE = 60.0
_READ_ONLY = "it takes no writes; it is read-only, as a standby is"


class Ledger:
    """Raises `Unavailable` for anything but a timely answer. Safe to share between threads.

    `work` gets a connection and returns plain values or fetched rows. It may be called again, and
    on another thread, so it does nothing but SQL, and never calls the ledger itself.

    `timeout` is how long the ledger may keep silent. One that is far away, and answers each
    statement, may take up to four times as long in all.
    """

    def __init__(self, database_url: str) -> None:
        self._driver = _driver_for(database_url)
        self._breaker = Breaker("The ledger", self._probe, pause=0.1)
        self._migrated = False
        self.known_as: str | None = None
        """Its identity when it was last reached."""

    @property
    def up(self) -> bool:
        """False from a failure until the ledger is seen to answer again."""
        return self._breaker.fault is None

    def write(self, work: Work[T], timeout: float = DEADLINE, durable: bool = True) -> T:
        """Run `work` in one transaction. Unless it is `durable`, a power cut may undo it."""
        return self._run(work, Mode.WRITE if durable else Mode.UNFLUSHED, timeout)

    def read(self, work: Work[T], timeout: float = DEADLINE) -> T:
        """Run `work` outside a transaction."""
        return self._run(work, Mode.READ, timeout)

    def identity(self) -> str:
        """A random name that this ledger was given when it was made."""
        return self.read(_identity)

    def migrate(self, patience: float = DEADLINE) -> str:
        """Create or upgrade the tables, as the first use does. Returns the ledger's revision."""
        return self._run(migrations.revision, Mode.READ, DEADLINE, patience)

    def close(self) -> None:
        self._breaker.close()
        self._driver.close_idle()

    def abandon(self) -> None:
        self._breaker.close()
        self._driver.abandon()

    def _run(self, work: Work[T], mode: Mode, timeout: float, patience: float = DEADLINE) -> T:
        self._breaker.check()
        try:
            self._migrate_once(timeout, patience)
            return self._driver.run(work, mode, timeout)
        except (sa.exc.DBAPIError, self._driver.dbapi.Error, OSError) as error:
            cause = getattr(error, "orig", error)
            if isinstance(cause, self._driver.dbapi.IntegrityError):
                raise sa.exc.IntegrityError(None, None, cause) from None
            if isinstance(cause, self._driver.dbapi.DataError):  # The server itself is well.
                raise Unavailable(f"The ledger refused a value: {describe(error)}") from None
            self._migrated = False
            self._driver.close_idle()
            if self._driver.is_read_only(cause):
                raise self._breaker.trip(Unavailable(_READ_ONLY)) from None
            raise self._breaker.trip(error) from None

    def _migrate_once(self, timeout: float, patience: float) -> None:
        """A migration that outlasts the caller's `patience` goes on without it."""
        if not self._migrated:
            if self._driver.run(migrations.are_due, Mode.READ, timeout):
                from onebeat.ledger.migrations.upgrading import upgrade

                within(patience, lambda: self._driver.run(upgrade, Mode.WRITE, MIGRATION_DEADLINE))
            self.known_as = self._driver.run(_identity, Mode.READ, timeout)
            self._migrated = True

    def _probe(self) -> None:
        self._migrate_once(DEADLINE, MIGRATION_DEADLINE)
        self._driver.run(touch, Mode.WRITE, DEADLINE)


def _driver_for(database_url: str) -> Driver:
    try:
        url = sa.make_url(database_url)
        if url.get_backend_name() == "sqlite":
            from onebeat.ledger.sqlite import SQLite

            return SQLite(url)
        from onebeat.ledger.postgres import PostgreSQL

        return PostgreSQL(url)
    except ImportError as error:
        raise SettingsError(
            f"database_url: {error}; install Onebeat with its `postgres` extra"
        ) from None
    except sa.exc.ArgumentError as error:
        raise SettingsError(f"database_url: {describe(error)}") from None


def _identity(db: sa.Connection) -> str:
    return str(db.scalar(sa.select(identity.c.id)))
