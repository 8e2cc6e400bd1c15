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
    sa.Column("repeated_at", Time),  # The last repeat, for a resolve that is forwarded late.
    sa.Column("incident_id", Key),  # The key's latest incident.
    sa.Index("onebeat_windows_by_end", "ends_at"),
    partial_index("onebeat_windows_closing", "closed_at", where="closed_at IS NOT NULL"),
    partial_index("onebeat_windows_closed", "claimed_until", where="claimed_until IS NOT NULL"),
    sqlite_with_rowid=False,
)

# The rows are `alerts.incidents.Incident`.
incidents = sa.Table(
    "onebeat_incidents",
    metadata,
    sa.Column("id", Key, primary_key=True),
    sa.Column("key", Key, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("level", sa.Integer, nullable=False),
    sa.Column("alert_id", Key, nullable=False),
    sa.Column("opened_at", Time, nullable=False),
    sa.Column("seen_at", Time, nullable=False),
    sa.Column("times", sa.BigInteger, nullable=False),
    sa.Column("window_length", sa.Double, nullable=False),
    sa.Column("ends_at", Time, nullable=False),
    sa.Column("ending", sa.Text),
    sa.Column("acked_at", Time),
    sa.Column("acked_by", sa.Text),
    sa.Column("acked_until", Time, nullable=False),
    sa.Column("flaps", sa.Integer, nullable=False),
    sa.Column("recovers_at", Time),
    sa.Column("source", sa.Text),
    sa.Column("starts_at", Time),
    sa.Column("expires_at", Time),
    sa.Column("family", Key),
    sa.Index("onebeat_incidents_by_end", "level", "ends_at", "opened_at"),
    partial_index("onebeat_incidents_recovering", "recovers_at", where="recovers_at IS NOT NULL"),
    partial_index("onebeat_incidents_expiring", "expires_at", where="expires_at IS NOT NULL"),
    partial_index("onebeat_incidents_by_family", "family", where="family IS NOT NULL"),
    sqlite_with_rowid=False,
)

# The rows are `alerts.groups.Group`. The key is also that of the group's own messages.
groups = sa.Table(
    "onebeat_groups",
    metadata,
    sa.Column("key", Key, primary_key=True),
    sa.Column("route", sa.Text, nullable=False),  # As JSON.
    sa.Column("labels", sa.Text),  # The values of `group_by`, as JSON.
    sa.Column("level", sa.Integer, nullable=False),
    sa.Column("since", Time),
    sa.Column("sent_at", Time),
    sa.Column("reminded_at", Time, nullable=False),
    sa.Column("steps", sa.Integer, nullable=False),
    sa.Column("acked_until", Time, nullable=False),
    sa.Column("acked_by", sa.Text),
    sa.Column("due_at", Time),
    sa.Index("onebeat_groups_due", "due_at"),
)

members = sa.Table(
    "onebeat_members",
    metadata,
    sa.Column("group_key", Key, primary_key=True),
    sa.Column("incident_id", Key, primary_key=True),
    sa.Column("new_since", Time),
    sa.Column("was_muted", sa.Boolean, nullable=False),
    sa.Index("onebeat_members_by_incident", "incident_id"),
)

# Each Prometheus that has posted, and since when it has done so with no break.
sources = sa.Table(
    "onebeat_sources",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("since", Time, nullable=False),
    sa.Column("seen_at", Time, nullable=False),
)

heartbeats = sa.Table(
    "onebeat_heartbeats",
    metadata,
    sa.Column("key", Key, primary_key=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("subject", sa.Text, nullable=False),
    sa.Column("seen_at", Time, nullable=False),
    sa.Column("expires_at", Time, nullable=False),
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

# One row per message: an accepted alert, or later news such as a reminder or a resolve.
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
    sa.Column("event", sa.Text, nullable=False, server_default="firing"),  # See `Message.event`.
    sa.Column("incident_id", Key),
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
    # pending, held, delivered, digested (sent as a part of another message), failed or cancelled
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
    sa.Column("began_at", Time),  # Its last attempt began no earlier.
    sa.Column("held_by", Key),  # The incident or silence for whose end a held row waits.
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
    partial_index("onebeat_deliveries_held", "held_by", "key", where="state = 'held'"),
    partial_index("onebeat_deliveries_failed", "reported", "finished_at", where="state = 'failed'"),
    partial_index(
        "onebeat_deliveries_failed_by_channel",
        *("channel", "finished_at", "id"),
        where="state = 'failed'",
    ),
)
# Three spellings of the same rows. Just after a burst PostgreSQL believes that none is pending,
# and would read any of their indexes whole. Each spelling leaves a query the index that suits it.
PENDING = deliveries.c.state == sa.literal_column("'pending'")
PENDING_BY_KEY = deliveries.c.finished_at.is_(None)
PENDING_BY_KIND = PENDING & (deliveries.c.level >= sa.literal_column("0"))
HELD = deliveries.c.state == sa.literal_column("'held'")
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
    sa.Column("severity", sa.Text),
    sa.Column("owed", sa.Integer),  # 1 while nothing else will tell anyone of it.
    sa.Index("onebeat_silenced_by_time", "last_at"),
    partial_index("onebeat_silenced_owed", "silence_id", where="owed IS NOT NULL"),
)

# How often each probe has failed in a row, whichever replica ran it.
probes = sa.Table(
    "onebeat_probes",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("failures", sa.Integer, nullable=False),
    sa.Column("counted_window", Time, nullable=False),
)

# In how many runs in a row a query has found each row that it has not raised yet.
streaks = sa.Table(
    "onebeat_streaks",
    metadata,
    sa.Column("key", Key, primary_key=True),
    sa.Column("runs", sa.Integer, nullable=False),
    sa.Column("counted_window", Time, nullable=False),
)
