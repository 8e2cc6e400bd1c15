"""The outbox of scheduled runs, stable names for jobs, and more about each run."""

import sqlalchemy as sa
from alembic import op

from onebeat.ledger.schema import Key, partial_index

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for name in ("failing_since", "listed_at", "retired_at", "expected_at"):
        op.add_column("onebeat_jobs", sa.Column(name, sa.Double))
    for name in ("title", "source", "arguments"):
        op.add_column("onebeat_jobs", sa.Column(name, sa.Text))
    op.add_column(
        "onebeat_jobs", sa.Column("queued_due", sa.Double, nullable=False, server_default="0")
    )
    for name, column, rows in (
        ("failing", "name", "failures > 0"),
        ("expected", "expected_at", "expected_at IS NOT NULL"),
        ("listed", "name", "listed_at IS NOT NULL"),
        ("sourceless", "seen_at", "source IS NULL"),
        ("retired", "retired_at", "retired_at IS NOT NULL"),
    ):
        op.execute(f"CREATE INDEX onebeat_jobs_{name} ON onebeat_jobs ({column}) WHERE {rows}")
    op.create_index("onebeat_jobs_by_task", "onebeat_jobs", ["task"])

    for name in ("id", "worker", "traceback"):
        op.add_column("onebeat_runs", sa.Column(name, sa.Text))
    op.add_column("onebeat_runs", sa.Column("retries", sa.Integer))

    op.create_table(
        "onebeat_job_aliases",
        sa.Column("name", Key, primary_key=True),
        sa.Column("job", Key, nullable=False),
    )
    op.create_table(
        "onebeat_pending_runs",
        sa.Column("id", Key, primary_key=True),
        sa.Column("job", Key, nullable=False),
        sa.Column("due", sa.Double, nullable=False),
        sa.Column("start", sa.Double, nullable=False),
        sa.Column("mode", sa.Text, nullable=False),
        sa.Column("recorded_at", sa.Double, nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("queue", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("form", sa.Text),
        sa.Column("published_at", sa.Double),
        sa.Column("check_at", sa.Double),
        sa.Column("overdue_at", sa.Double),
        sa.Column("expires_at", sa.Double),
        sa.Column("retries", sa.Integer, nullable=False),
        sa.Column("token", sa.Text),
        sa.Column("started_at", sa.Double),
        sa.Column("acks_late", sa.Boolean, nullable=False),
        sa.Column("manual", sa.Boolean, nullable=False),
        sa.Column("force", sa.Boolean, nullable=False),
        sa.Column("headers", sa.Text),
        sa.Column("payload", sa.Text),
        sa.Column("note", sa.Text),
        partial_index("onebeat_pending_by_job", "job", "due", where="check_at IS NOT NULL"),
        sa.Index("onebeat_pending_to_check", "state", "check_at"),
        partial_index("onebeat_pending_overdue", "overdue_at", where="overdue_at IS NOT NULL"),
        partial_index("onebeat_pending_abandoned", "recorded_at", where="check_at IS NULL"),
    )
    op.create_table(
        "onebeat_sightings",
        sa.Column("name", Key, primary_key=True),
        sa.Column("seen_at", sa.Double, nullable=False),
    )
