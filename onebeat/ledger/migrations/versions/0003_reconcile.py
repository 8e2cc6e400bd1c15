"""The tables for reconcile."""

import sqlalchemy as sa
from alembic import op

from onebeat.ledger.schema import Key, Serial

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "onebeat_missing",
        sa.Column("sandbox_id", Key, primary_key=True),
        sa.Column("approved", sa.Boolean, nullable=False),
        sa.Column("since", sa.Double),
    )
    op.create_table(
        "onebeat_listings",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("sandboxes", sa.Integer, nullable=False),
        sa.Column("splits", sa.Text, nullable=False),
    )
    op.create_table(
        "onebeat_changes",
        sa.Column("id", Serial, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("replica", sa.Text, nullable=False),
        sa.Column("row_id", sa.Text, nullable=False),
        sa.Column("sandbox_id", sa.Text, nullable=False),
        sa.Column("old", sa.Text, nullable=False),
        sa.Column("new", sa.Text, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Index("onebeat_changes_by_time", "at"),
    )
