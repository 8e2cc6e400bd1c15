"""The ledger's tables for alerts."""

import sqlalchemy as sa

from onebeat.ledger.schema import Key, Serial, Time, metadata, partial_index

# One row per key: its latest window. Whoever changes this row owns the key until they commit.
windows = sa.Table(
    "onebeat_windows",
    metadata,
    sa.Column("key", Key, primary_key=True),
    sa.Column("alert_id", Key, nullable=False),
    sa.Column("previous_id", Key),
    sa.Column("level", sa.Integer, nullable=False),  # `policy.FREED` once nobody can be told.
    sa.Column("opened_at", Time, nullable=False),
    sa.Column("ends_at", Time, nullable=False),
    sa.Column("firing", sa.Boolean, nullable=False),  # Until it is resolved, even past `ends_at`.
    sa.Column("closed_at", Time),  # Set from an early close until the claim has been freed.
    sa.Column("claimed_until", Time),  # When a window that was closed early would have ended.
    sa.Column("failed_open_id", Key),  # Equals `alert_id` once an alert went without Redis.
    sa.Index("onebeat_windows_by_end", "ends_at"),
    partial_index("onebeat_windows_closing", "closed_at", where="closed_at IS NOT NULL"),
    partial_index("onebeat_windows_closed", "claimed_until", where="claimed_until IS NOT NULL"),
    sqlite_with_rowid=False,
)

# When each key was last resolved, for an alert that a fallback store forwards after its resolve.
resolves = sa.Table(
    "onebeat_resolves",
    metadata,
    sa.Column("key", Key, primary_key=True),
    sa.Column("at", Time, nullable=False),
    sa.Index("onebeat_resolves_by_time", "at"),
    sqlite_with_rowid=False,
)

# One row per accepted alert, and per resolve.
alerts = sa.Table(
    "onebeat_alerts",
    metadata,
    sa.Column("id", Key, primary_key=True),
    sa.Column("key", Key, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("subject", sa.Text, nullable=False),
    sa.Column("severity", sa.Text, nullable=False),
    sa.Column("title", sa.Text, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Column("labels", sa.Text, nullable=False),  # A JSON object.
    sa.Column("is_resolve", sa.Boolean, nullable=False),
    sa.Column("closes", sa.Text),  # A resolve's P0 alerts, as a JSON array of ids.
    sa.Column("previous_id", Key),  # The alert whose repeats this one reports.
    sa.Column("reason", sa.Text, nullable=False),  # Why it passed: an `alerts.alert.Reason`.
    sa.Column("replica", sa.Text, nullable=False),
    sa.Column("accepted_at", Time, nullable=False),
    sa.Column("ends_at", Time, nullable=False),  # The end of the window that it asked for.
    sa.Column("resolved_at", Time),
    sa.Column("repeats", sa.BigInteger, nullable=False),
    sa.Column("details", sa.Text),  # The message's other fields, as a JSON object.
    sa.Index("onebeat_alerts_by_key", "key", "accepted_at"),
    sa.Index("onebeat_alerts_by_time", "accepted_at"),
)

# One row per alert and channel. A pending row with a token is leased until `due_at`.
deliveries = sa.Table(
    "onebeat_deliveries",
    metadata,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("alert_id", Key, nullable=False),
    sa.Column("key", Key, nullable=False),
    sa.Column("channel", sa.Text, nullable=False),
    sa.Column("is_resolve", sa.Boolean, nullable=False),
    sa.Column("urgent", sa.Boolean, nullable=False),  # A P0, or something that a P0 waits for.
    sa.Column("overtakes", sa.Boolean, nullable=False),  # A P0 waits only for its key's resolves.
    # pending, delivered, digested (sent as a part of another message), failed or cancelled
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("due_at", Time, nullable=False),
    sa.Column("expires_at", Time, nullable=False),
    sa.Column("token", sa.Text),
    sa.Column("failures", sa.Integer, nullable=False),
    sa.Column("error", sa.Text),  # Why its last attempt failed, or why it was cancelled.
    sa.Column("replica", sa.Text),
    sa.Column("finished_at", Time),
    sa.Column("reported", sa.Boolean),  # For a failed row: whether its failure has been raised.
    sa.Column("level", sa.Integer, nullable=False, server_default="1"),
    sa.Column("kind", Key, nullable=False, server_default=""),
    sa.Column("failing_since", Time),  # From its first failed attempt until it is finished.
    sa.Column("progress", sa.Text),  # How far the channel got, in the channel's own notation.
    sa.Index("onebeat_deliveries_by_alert", "alert_id", "channel", unique=True),
    partial_index(
        "onebeat_deliveries_due", "channel", "urgent", "due_at", "id", where="state = 'pending'"
    ),
    partial_index("onebeat_deliveries_by_key", "key", "channel", "id", where="finished_at IS NULL"),
    partial_index(
        "onebeat_deliveries_in_turn",
        *("channel", "level", "kind", "id", "due_at"),
        where="state = 'pending' AND level >= 0",
    ),
    partial_index(
        "onebeat_deliveries_failing", "channel", "failing_since", where="failing_since IS NOT NULL"
    ),
    partial_index("onebeat_deliveries_failed", "reported", "finished_at", where="state = 'failed'"),
)
# Three spellings of the same rows. Just after a burst PostgreSQL believes that none is pending,
# and would read any of their indexes whole. Each spelling leaves a query the index that suits it.
PENDING = deliveries.c.state == sa.literal_column("'pending'")
PENDING_BY_KEY = deliveries.c.finished_at.is_(None)
PENDING_BY_KIND = PENDING & (deliveries.c.level >= sa.literal_column("0"))
FAILED = deliveries.c.state == sa.literal_column("'failed'")

# One row per attempt that failed. The one that succeeds is noted on its delivery.
attempts = sa.Table(
    "onebeat_attempts",
    metadata,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("alert_id", Key, nullable=False),
    sa.Column("channel", sa.Text, nullable=False),
    sa.Column("at", Time, nullable=False),
    sa.Column("replica", sa.Text, nullable=False),
    sa.Column("error", sa.Text, nullable=False),
    sa.Index("onebeat_attempts_by_alert", "alert_id"),
)

# When each channel may next be used, by any replica.
rate_limits = sa.Table(
    "onebeat_turns",
    metadata,
    sa.Column("channel", sa.Text, primary_key=True),
    sa.Column("retry_at", Time, nullable=False),  # The service's Retry-After.
    sa.Column("next_at", Time, nullable=False),  # Our own pace, which a P0 ignores.
    sa.Column("urgent_at", Time, nullable=False, server_default="0"),  # The pace of P0 alerts.
    sa.Column("last_kinds", sa.Text),  # By level, the kind that had the last turn, as JSON.
)

silences = sa.Table(
    "onebeat_silences",
    metadata,
    sa.Column("id", Key, primary_key=True),
    sa.Column("matchers", sa.Text, nullable=False),  # A JSON array.
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("author", sa.Text, nullable=False),
    sa.Column("starts_at", Time, nullable=False),
    sa.Column("ends_at", Time, nullable=False),
    sa.Index("onebeat_silences_by_end", "ends_at"),
)

# What each silence held back.
silenced = sa.Table(
    "onebeat_silenced",
    metadata,
    sa.Column("key", Key, primary_key=True),
    sa.Column("silence_id", Key, primary_key=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("subject", sa.Text, nullable=False),
    sa.Column("title", sa.Text, nullable=False),
    sa.Column("times", sa.BigInteger, nullable=False),
    sa.Column("first_at", Time, nullable=False),
    sa.Column("last_at", Time, nullable=False),
    sa.Index("onebeat_silenced_by_time", "last_at"),
)

# How often each probe has failed in a row, whichever replica ran it.
probes = sa.Table(
    "onebeat_probes",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("failures", sa.Integer, nullable=False),
    sa.Column("counted_window", Time, nullable=False),
)
