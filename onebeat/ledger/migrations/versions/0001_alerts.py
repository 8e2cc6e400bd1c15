"""The ledger's identity and the tables for alerts."""

import uuid

import sqlalchemy as sa
from alembic import op

from onebeat.ledger.schema import Key, Serial, partial_index

revision = "0001"
down_revision = None


def upgrade() -> None:
    identity = op.create_table(
        "onebeat_identity",
        sa.Column("id", sa.Text, primary_key=True),
    )
    op.bulk_insert(identity, [{"id": uuid.uuid4().hex}])
    op.create_table(
        "onebeat_windows",
        sa.Column("key", Key, primary_key=True),
        sa.Column("alert_id", Key, nullable=False),
        sa.Column("previous_id", Key),
        sa.Column("level", sa.Integer, nullable=False),
        sa.Column("opened_at", sa.Double, nullable=False),
        sa.Column("ends_at", sa.Double, nullable=False),
        sa.Column("firing", sa.Boolean, nullable=False),
        sa.Column("closed_at", sa.Double),
        sa.Column("claimed_until", sa.Double),
        sa.Index("onebeat_windows_by_end", "ends_at"),
        partial_index("onebeat_windows_closed", "claimed_until", where="claimed_until IS NOT NULL"),
        partial_index("onebeat_windows_closing", "closed_at", where="closed_at IS NOT NULL"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "onebeat_alerts",
        sa.Column("id", Key, primary_key=True),
        sa.Column("key", Key, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("severity", sa.Text, nullable=False),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("labels", sa.Text, nullable=False),
        sa.Column("is_resolve", sa.Boolean, nullable=False),
        sa.Column("closes", sa.Text),
        sa.Column("previous_id", Key),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("replica", sa.Text, nullable=False),
        sa.Column("accepted_at", sa.Double, nullable=False),
        sa.Column("ends_at", sa.Double, nullable=False),
        sa.Column("resolved_at", sa.Double),
        sa.Column("repeats", sa.BigInteger, nullable=False),
        sa.Index("onebeat_alerts_by_key", "key", "accepted_at"),
        sa.Index("onebeat_alerts_by_time", "accepted_at"),
    )
    op.create_table(
        "onebeat_deliveries",
        sa.Column("id", Serial, primary_key=True),
        sa.Column("alert_id", Key, nullable=False),
        sa.Column("key", Key, nullable=False),
        sa.Column("channel", sa.Text, nullable=False),
        sa.Column("is_resolve", sa.Boolean, nullable=False),
        sa.Column("urgent", sa.Boolean, nullable=False),
        sa.Column("overtakes", sa.Boolean, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.Column("token", sa.Text),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("replica", sa.Text),
        sa.Column("finished_at", sa.Double),
        sa.Column("reported", sa.Boolean),
        sa.Index("onebeat_deliveries_by_alert", "alert_id", "channel", unique=True),
        partial_index(
            "onebeat_deliveries_by_key", "key", "channel", "id", where="finished_at IS NULL"
        ),
        partial_index(
            "onebeat_deliveries_due", "channel", "urgent", "due_at", "id", where="state = 'pending'"
        ),
        partial_index(
            "onebeat_deliveries_failed", "reported", "finished_at", where="state = 'failed'"
        ),
    )
    op.create_table(
        "onebeat_attempts",
        sa.Column("id", Serial, primary_key=True),
        sa.Column("alert_id", Key, nullable=False),
        sa.Column("channel", sa.Text, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("replica", sa.Text, nullable=False),
        sa.Column("error", sa.Text, nullable=False),
        sa.Index("onebeat_attempts_by_alert", "alert_id"),
    )
    op.create_table(
        "onebeat_turns",
        sa.Column("channel", sa.Text, primary_key=True),
        sa.Column("retry_at", sa.Double, nullable=False),
        sa.Column("next_at", sa.Double, nullable=False),
    )
    op.create_table(
        "onebeat_silences",
        sa.Column("id", Key, primary_key=True),
        sa.Column("matchers", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("starts_at", sa.Double, nullable=False),
        sa.Column("ends_at", sa.Double, nullable=False),
        sa.Index("onebeat_silences_by_end", "ends_at"),
    )
    op.create_table(
        "onebeat_silenced",
        sa.Column("key", Key, primary_key=True),
        sa.Column("silence_id", Key, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("times", sa.BigInteger, nullable=False),
        sa.Column("first_at", sa.Double, nullable=False),
        sa.Column("last_at", sa.Double, nullable=False),
        sa.Index("onebeat_silenced_by_time", "last_at"),
    )
    op.create_table(
        "onebeat_probes",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("counted_window", sa.Double, nullable=False),
    )
