"""The tables for jobs."""

import sqlalchemy as sa
from alembic import op

from onebeat.ledger.schema import Key, partial_index

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "onebeat_jobs",
        sa.Column("name", Key, primary_key=True),
        sa.Column("task", sa.Text, nullable=False),
        sa.Column("schedule", sa.Text, nullable=False),
        sa.Column("mode", sa.Text, nullable=False),
        sa.Column("entry", sa.Text, nullable=False),
        sa.Column("since", sa.Double),
        sa.Column("seen_at", sa.Double, nullable=False),
        sa.Column("paused", sa.Boolean, nullable=False),
        sa.Column("overdue_at", sa.Double),
        sa.Column("due", sa.Double, nullable=False),
        sa.Column("start", sa.Double, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("token", sa.Text),
        sa.Column("alive_until", sa.Double, nullable=False),
        sa.Column("outcome", sa.Text),
        sa.Column("error", sa.Text),
        sa.Column("succeeded_at", sa.Double),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("incident", sa.Text),
        sa.Column("incident_at", sa.Double),
        sa.Column("continues", Key),
        partial_index("onebeat_jobs_paused", "name", where="paused"),
        partial_index("onebeat_jobs_open", "alive_until", where="token IS NOT NULL"),
        partial_index("onebeat_jobs_overdue", "overdue_at", where="overdue_at IS NOT NULL"),
        partial_index("onebeat_jobs_incidents", "incident_at", where="incident_at IS NOT NULL"),
    )
    op.create_table(
        "onebeat_runs",
        sa.Column("job", Key, primary_key=True),
        sa.Column("started_at", sa.Double, primary_key=True),
        sa.Column("token", Key, primary_key=True),
        sa.Column("due", sa.Double, nullable=False),
        sa.Column("start", sa.Double, nullable=False),
        sa.Column("replica", sa.Text, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("ended_at", sa.Double),
        sa.Column("error", sa.Text),
        sa.Column("figures", sa.Text),
        sa.Index("onebeat_runs_by_time", "started_at"),
    )
