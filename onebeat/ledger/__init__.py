"""The ledger: Onebeat's own SQL tables, behind calls that have deadlines."""

import time
from typing import TypeVar

import sqlalchemy as sa

from onebeat.breaker import Breaker
from onebeat.errors import Unavailable, describe
from onebeat.ledger import migrations
from onebeat.ledger.drivers import Work, driver_for
from onebeat.ledger.schema import identity, touch
from onebeat.threads import within

T = TypeVar("T")

DEADLINE = 5.0
MIGRATION_DEADLINE = 60.0


class Ledger:
    """Raises `Unavailable` for anything but a timely answer. Safe to share between threads.

    `work` gets a connection and returns plain values or fetched rows. It may be called again, and
    on another thread, so it does nothing but SQL, and never calls the ledger itself.
    """

    def __init__(self, database_url: str) -> None:
        self._driver = driver_for(database_url)
        self._breaker = Breaker("The ledger", self._probe, pause=0.1)
        self._migrated = False
        self.known_as: str | None = None
        """Its identity when it was last reached."""

    @property
    def up(self) -> bool:
        """False from a failure until the ledger is seen to answer again."""
        return self._breaker.fault is None

    def write(self, work: Work[T], timeout: float = DEADLINE) -> T:
        """Run `work` in one transaction, and commit it durably."""
        return self._run(work, True, timeout)

    def read(self, work: Work[T], timeout: float = DEADLINE) -> T:
        """Run `work` outside a transaction."""
        return self._run(work, False, timeout)

    def identity(self) -> str:
        """A random name that this ledger was given when it was made."""
        return self.read(_identity)

    def migrate(self, patience: float = DEADLINE) -> str:
        """Create or upgrade the tables, as the first use does. Returns the ledger's revision."""
        return self._run(migrations.revision, False, DEADLINE, patience)

    def close(self) -> None:
        self._breaker.close()
        self._driver.close()

    def _run(self, work: Work[T], write: bool, timeout: float, patience: float = DEADLINE) -> T:
        self._breaker.check()
        try:
            self._migrate_once(timeout, patience)
            return self._driver.run(work, write, time.monotonic() + timeout)
        except (sa.exc.DBAPIError, self._driver.dbapi.Error, OSError) as error:
            cause = getattr(error, "orig", error)
            if isinstance(cause, self._driver.dbapi.IntegrityError):
                raise sa.exc.IntegrityError(None, None, cause) from None
            if isinstance(cause, self._driver.dbapi.DataError):  # The server itself is well.
                raise Unavailable(f"The ledger refused a value: {describe(error)}") from None
            self._migrated = False
            self._driver.forget_connections()
            raise self._breaker.trip(error) from None

    def _migrate_once(self, timeout: float, patience: float) -> None:
        """A migration that outlasts the caller's `patience` goes on without it."""
        if not self._migrated:
            if self._driver.run(migrations.are_due, False, time.monotonic() + timeout):
                from onebeat.ledger.migrations.upgrading import upgrade

                deadline = time.monotonic() + MIGRATION_DEADLINE
                within(patience, lambda: self._driver.run(upgrade, True, deadline))
            self.known_as = self._driver.run(_identity, False, time.monotonic() + timeout)
            self._migrated = True

    def _probe(self) -> None:
        self._migrate_once(DEADLINE, MIGRATION_DEADLINE)
        self._driver.run(touch, True, time.monotonic() + DEADLINE)


def _identity(db: sa.Connection) -> str:
    return str(db.scalar(sa.select(identity.c.id)))
