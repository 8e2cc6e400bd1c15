"""Brings a ledger up to date. Revisions are numbered, and each only adds to the last."""

import logging
from pathlib import Path

import sqlalchemy as sa

VERSION_TABLE = "onebeat_version"
_FOLDER = Path(__file__).parent

# Alembic announces each of its plugins as it is imported.
logging.getLogger("alembic.runtime.plugins").setLevel(logging.WARNING)


def revision(db: sa.Connection) -> str:
    if not sa.inspect(db).has_table(VERSION_TABLE):
        return ""
    return str(db.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar() or "")


def are_due(db: sa.Connection) -> bool:
    """A ledger that is ahead is fine: during a deploy, the old release runs on the new tables."""
    return revision(db) < max(file.name[:4] for file in (_FOLDER / "versions").glob("[0-9]*.py"))
