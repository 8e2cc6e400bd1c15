"""The ledger's tables for reconcile."""

import sqlalchemy as sa

from onebeat.ledger.schema import Key, Serial, Time, metadata

# One row per sandbox that has not been seen since it went missing.
missing = sa.Table(
    "onebeat_missing",
    metadata,
    sa.Column("sandbox_id", Key, primary_key=True),
    sa.Column("approved", sa.Boolean, nullable=False),  # By the guard or by an operator.
    sa.Column("since", Time),  # Its first 404.
)

# Where the next listing is cut into ranges, and how long the last one was.
listings = sa.Table(
    "onebeat_listings",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),  # There is one row.
    sa.Column("sandboxes", sa.Integer, nullable=False),
    sa.Column("splits", sa.Text, nullable=False),  # A JSON array of start times.
)

# One row per write to the user's table, made or refused.
changes = sa.Table(
    "onebeat_changes",
    metadata,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("at", Time, nullable=False),
    sa.Column("replica", sa.Text, nullable=False),
    sa.Column("row_id", sa.Text, nullable=False),
    sa.Column("sandbox_id", sa.Text, nullable=False),
    sa.Column("old", sa.Text, nullable=False),
    sa.Column("new", sa.Text, nullable=False),
    sa.Column("outcome", sa.Text, nullable=False),
    sa.Index("onebeat_changes_by_time", "at"),
)
