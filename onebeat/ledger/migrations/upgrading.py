"""Runs the migrations. Apart, because Alembic is slow to import and seldom needed."""

import sqlalchemy as sa
from alembic import command, config

from onebeat.ledger.migrations import are_due

_LOCK = int.from_bytes(b"onebeat")


def upgrade(db: sa.Connection) -> None:
    """Run what is missing in the caller's transaction, which on SQLite is the lock."""
    if db.dialect.name == "postgresql":
        db.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
        db.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_LOCK})")
    if are_due(db):
        settings = config.Config(attributes={"connection": db})
        settings.set_main_option("script_location", "onebeat.ledger:migrations")
        command.upgrade(settings, "head")
