"""What all the ledger's tables share. Each package declares its own on `metadata`."""

from typing import Any, TypeAlias

import sqlalchemy as sa

metadata = sa.MetaData()
Row: TypeAlias = "sa.Row[*tuple[Any, ...]]"

# Compared byte by byte on both databases, so that keys sort alike and a prefix is a range.
Key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
# SQLite numbers rows by itself only in a column that is spelled INTEGER.
Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
# Seconds since the Unix epoch.
Time = sa.Double[float]()

identity = sa.Table("onebeat_identity", metadata, sa.Column("id", sa.Text, primary_key=True))


def touch(db: sa.Connection) -> None:
    """A write that changes nothing, to find out whether the ledger takes writes."""
    db.execute(identity.update().values(id=identity.c.id))


def upsert(dialect: str, table: sa.Table) -> Any:
    """An INSERT that has `on_conflict_do_update` and `on_conflict_do_nothing`."""
    if dialect == "sqlite":
        from sqlalchemy.dialects import sqlite

        return sqlite.insert(table)
    from sqlalchemy.dialects import postgresql

    return postgresql.insert(table)


def replace(dialect: str, table: sa.Table) -> Any:
    """An INSERT that overwrites the row with the same primary key."""
    insert = upsert(dialect, table)
    fields = {c.name: insert.excluded[c.name] for c in table.columns if not c.primary_key}
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=fields)


def partial_index(name: str, *columns: str, where: str) -> sa.Index:
    """An index of some rows. SQLite uses it only for a query that spells `where` with no binds."""
    return sa.Index(name, *columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))
