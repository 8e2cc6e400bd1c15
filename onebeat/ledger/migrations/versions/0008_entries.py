"""Entries that are scheduled at run time."""

import sqlalchemy as sa
from alembic import op

from onebeat.ledger.schema import Key

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "onebeat_entries",
        sa.Column("name", Key, primary_key=True),
        sa.Column("source", Key, nullable=False),
        sa.Column("task", sa.Text, nullable=False),
        sa.Column("schedule", sa.Text, nullable=False),
        sa.Column("call", sa.Text, nullable=False),
        sa.Column("starts", sa.Double),
        sa.Column("ends", sa.Double),
        sa.Column("catch_up", sa.Double),
        sa.Column("origin", sa.Text),
        sa.Column("next_due", sa.Double),
        sa.Column("last_due", sa.Double),
        sa.Column("unreported", sa.Integer, nullable=False),
        sa.Column("held", sa.Boolean, nullable=False),
        sa.Column("changed_at", sa.Double, nullable=False),
        sa.Column("removed_at", sa.Double),
        sa.Index("onebeat_entries_by_task", "task"),
    )
    for name, columns, where in (
        ("due", ["source", "next_due"], "next_due IS NOT NULL AND NOT held"),
        ("finished", ["source", "changed_at"], "next_due IS NULL"),
        ("unreported", ["source"], "unreported > 0"),
    ):
        op.create_index(
            f"onebeat_entries_{name}",
            "onebeat_entries",
            columns,
            sqlite_where=sa.text(where),
            postgresql_where=sa.text(where),
        )
    failing = sa.text("failures > 0")
    op.create_index(
        "onebeat_jobs_failing_by_task",
        "onebeat_jobs",
        ["task", "name"],
        sqlite_where=failing,
        postgresql_where=failing,
    )
