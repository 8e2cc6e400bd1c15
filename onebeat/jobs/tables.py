"""The ledger's tables for jobs. `model` describes their rows."""

import sqlalchemy as sa

from onebeat.ledger.schema import Key, Time, metadata, partial_index

jobs = sa.Table(
    "onebeat_jobs",
    metadata,
    sa.Column("name", Key, primary_key=True),
    sa.Column("task", sa.Text, nullable=False),
    sa.Column("schedule", sa.Text, nullable=False),
    sa.Column("mode", sa.Text, nullable=False),
    sa.Column("entry", sa.Text, nullable=False),
    sa.Column("since", Time),
    sa.Column("seen_at", Time, nullable=False),
    sa.Column("paused", sa.Boolean, nullable=False),
    sa.Column("due", Time, nullable=False),
    sa.Column("start", Time, nullable=False),
    sa.Column("started_at", Time, nullable=False),
    sa.Column("token", sa.Text),
    sa.Column("alive_until", Time, nullable=False),
    sa.Column("outcome", sa.Text),
    sa.Column("error", sa.Text),
    sa.Column("succeeded_at", Time),
    sa.Column("failures", sa.Integer, nullable=False),
    sa.Column("incident", sa.Text),
    sa.Column("incident_at", Time),
    sa.Column("failing_since", Time),
    sa.Column("title", sa.Text),
    sa.Column("source", sa.Text),
    sa.Column("arguments", sa.Text),
    sa.Column("listed_at", Time),
    sa.Column("retired_at", Time),
    sa.Column("queued_due", Time, nullable=False, server_default="0"),
    sa.Column("expected_at", Time),
    # Only version 0.1 uses these two.
    sa.Column("overdue_at", Time),
    sa.Column("continues", Key),
    partial_index("onebeat_jobs_overdue", "overdue_at", where="overdue_at IS NOT NULL"),
    partial_index("onebeat_jobs_paused", "name", where="paused"),
    partial_index("onebeat_jobs_open", "alive_until", where="token IS NOT NULL"),
    partial_index("onebeat_jobs_incidents", "incident_at", where="incident_at IS NOT NULL"),
    partial_index("onebeat_jobs_failing", "name", where="failures > 0"),
    partial_index("onebeat_jobs_failing_by_task", "task", "name", where="failures > 0"),
    partial_index("onebeat_jobs_expected", "expected_at", where="expected_at IS NOT NULL"),
    partial_index("onebeat_jobs_listed", "name", where="listed_at IS NOT NULL"),
    partial_index("onebeat_jobs_sourceless", "seen_at", where="source IS NULL"),
    partial_index("onebeat_jobs_retired", "retired_at", where="retired_at IS NOT NULL"),
    sa.Index("onebeat_jobs_by_task", "task"),
)

# The later names of jobs whose entry, task or arguments have changed.
aliases = sa.Table(
    "onebeat_job_aliases",
    metadata,
    sa.Column("name", Key, primary_key=True),
    sa.Column("job", Key, nullable=False),
)

pending = sa.Table(
    "onebeat_pending_runs",
    metadata,
    sa.Column("id", Key, primary_key=True),
    sa.Column("job", Key, nullable=False),
    sa.Column("due", Time, nullable=False),
    sa.Column("start", Time, nullable=False),
    sa.Column("mode", sa.Text, nullable=False),
    sa.Column("recorded_at", Time, nullable=False),
    sa.Column("source", sa.Text, nullable=False),
    sa.Column("queue", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("form", sa.Text),
    sa.Column("published_at", Time),
    sa.Column("check_at", Time),
    sa.Column("overdue_at", Time),
    sa.Column("expires_at", Time),
    sa.Column("retries", sa.Integer, nullable=False),
    sa.Column("token", sa.Text),
    sa.Column("started_at", Time),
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

runs = sa.Table(
    "onebeat_runs",
    metadata,
    sa.Column("job", Key, primary_key=True),
    sa.Column("started_at", Time, primary_key=True),
    sa.Column("token", Key, primary_key=True),
    sa.Column("due", Time, nullable=False),
    sa.Column("start", Time, nullable=False),
    sa.Column("replica", sa.Text, nullable=False),
    sa.Column("outcome", sa.Text, nullable=False),
    sa.Column("ended_at", Time),
    sa.Column("error", sa.Text),
    sa.Column("figures", sa.Text),
    sa.Column("id", sa.Text),
    sa.Column("worker", sa.Text),
    sa.Column("retries", sa.Integer),
    sa.Column("traceback", sa.Text),
    sa.Index("onebeat_runs_by_time", "started_at"),
)

# When a claiming worker was last seen on each queue, and when a replica with another ledger was.
sightings = sa.Table(
    "onebeat_sightings",
    metadata,
    sa.Column("name", Key, primary_key=True),
    sa.Column("seen_at", Time, nullable=False),
)
