"""What operators did, the logins that they ended, and each channel's failed deliveries."""

import sqlalchemy as sa
from alembic import op

from onebeat.ledger.schema import Key

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "onebeat_actions",
        sa.Column("token", Key, primary_key=True),
        sa.Column("action", Key, primary_key=True),
        sa.Column("target", Key, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("via", sa.Text, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("words", sa.Text, nullable=False),
        sa.Column("result_id", sa.Text),
        sa.Index("onebeat_actions_by_target", "target", "at"),
        sa.Index("onebeat_actions_by_time", "at"),
    )
    op.create_table(
        "onebeat_logouts",
        sa.Column("login", Key, primary_key=True),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    failed = sa.text("state = 'failed'")
    op.create_index(
        "onebeat_deliveries_failed_by_channel",
        "onebeat_deliveries",
        ["channel", "finished_at", "id"],
        sqlite_where=failed,
        postgresql_where=failed,
    )
