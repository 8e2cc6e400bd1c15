"""The ledger's tables for what operators do."""

import sqlalchemy as sa

from onebeat.ledger.schema import Key, Time, metadata

# One row per action and target. A request that comes again finds its row, and does nothing.
actions = sa.Table(
    "onebeat_actions",
    metadata,
    sa.Column("token", Key, primary_key=True),
    sa.Column("action", Key, primary_key=True),
    sa.Column("target", Key, primary_key=True),
    sa.Column("at", Time, nullable=False),
    sa.Column("author", sa.Text, nullable=False),
    sa.Column("via", sa.Text, nullable=False),
    sa.Column("outcome", sa.Text, nullable=False),
    sa.Column("words", sa.Text, nullable=False),
    sa.Column("result_id", sa.Text),
    sa.Index("onebeat_actions_by_target", "target", "at"),
    sa.Index("onebeat_actions_by_time", "at"),
)

# The logins that were ended, until their cookies would have expired.
logouts = sa.Table(
    "onebeat_logouts",
    metadata,
    sa.Column("login", Key, primary_key=True),
    sa.Column("expires_at", Time, nullable=False),
)
