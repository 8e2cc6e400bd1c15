"""Alembic's entry point, run by `upgrading.upgrade`."""

from alembic import context

from onebeat.ledger.migrations import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
