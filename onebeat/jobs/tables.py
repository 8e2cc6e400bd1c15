"""The ledger's tables for jobs. Their rows are `rules.Facts` and `rules.Run`."""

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
    sa.Column("overdue_at", Time),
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
    sa.Column("continues", Key),
    partial_index("onebeat_jobs_paused", "name", where="paused"),
    partial_index("onebeat_jobs_open", "alive_until", where="token IS NOT NULL"),
    partial_index("onebeat_jobs_overdue", "overdue_at", where="overdue_at IS NOT NULL"),
    partial_index("onebeat_jobs_incidents", "incident_at", where="incident_at IS NOT NULL"),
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
    sa.Index("onebeat_runs_by_time", "started_at"),
)
