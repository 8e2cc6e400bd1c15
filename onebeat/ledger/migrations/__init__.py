"""Brings a ledger up to date. Revisions are numbered, and each only adds to the last."""

import logging
from pathlib import Path

import sqlalchemy as sa

VERSION_TABLE = "onebeat_version"
_FOLDER = Path(__file__).parent
_LOCK = int.from_bytes(b"onebeat")


def revision(db: sa.Connection) -> str:
    if not sa.inspect(db).has_table(VERSION_TABLE):
        return ""
    return str(db.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar() or "")


def are_due(db: sa.Connection) -> bool:
    """A ledger that is ahead is fine: during a deploy, the old release runs on the new tables."""
    return revision(db) < max(file.name[:4] for file in (_FOLDER / "versions").glob("[0-9]*.py"))


def upgrade(db: sa.Connection) -> None:
    """Run the missing migrations in the caller's transaction, which on SQLite is the lock."""
    if db.dialect.name == "postgresql":
        db.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
        db.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_LOCK})")
    if are_due(db):
        logging.getLogger("alembic.runtime.plugins").setLevel(logging.WARNING)
        from alembic import command, config

        settings = config.Config(attributes={"connection": db})
        settings.set_main_option("script_location", "onebeat.ledger:migrations")
        command.upgrade(settings, "head")
