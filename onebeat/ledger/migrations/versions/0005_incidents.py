"""Incidents, groups and heartbeats. The alerts whose windows are open become incidents."""

import time
from typing import Any

import sqlalchemy as sa
from alembic import op

from onebeat.ledger.schema import Key, partial_index

revision = "0005"
down_revision = "0004"

_COLUMNS: dict[str, list[sa.Column[Any]]] = {
    "onebeat_windows": [sa.Column("incident_id", Key)],
    "onebeat_alerts": [
        sa.Column("event", sa.Text, nullable=False, server_default="firing"),
        sa.Column("incident_id", Key),
    ],
    "onebeat_deliveries": [sa.Column("held_by", Key)],
    "onebeat_silenced": [sa.Column("severity", sa.Text), sa.Column("owed", sa.Integer)],
}
_OPEN_INCIDENTS = [
    """
    INSERT INTO onebeat_incidents (id, key, kind, level, alert_id, opened_at, seen_at, times,
        window_length, ends_at, acked_until, flaps)
    SELECT a.id, a.key, a.kind, w.level, a.id, a.accepted_at, a.accepted_at, a.repeats + 1,
        a.ends_at - a.accepted_at, CASE WHEN w.level >= 2 THEN 1e12 ELSE w.ends_at END, 0, 0
    FROM onebeat_windows w JOIN onebeat_alerts a ON a.id = w.alert_id
    WHERE w.ends_at > :now AND w.firing
    """,
    "UPDATE onebeat_windows SET incident_id = alert_id WHERE ends_at > :now AND firing",
    """
    UPDATE onebeat_alerts SET incident_id = i.id FROM onebeat_incidents i
    WHERE i.key = onebeat_alerts.key AND accepted_at >= i.opened_at AND i.ends_at > :now
    """,
]


def upgrade() -> None:
    for table, columns in _COLUMNS.items():
        for column in columns:
            op.add_column(table, column)
    _index("onebeat_deliveries", "held", "held_by key", "state = 'held'")
    _index("onebeat_silenced", "owed", "silence_id", "owed IS NOT NULL")
    op.create_table(
        "onebeat_incidents",
        sa.Column("id", Key, primary_key=True),
        sa.Column("key", Key, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("level", sa.Integer, nullable=False),
        sa.Column("alert_id", Key, nullable=False),
        sa.Column("opened_at", sa.Double, nullable=False),
        sa.Column("seen_at", sa.Double, nullable=False),
        sa.Column("times", sa.BigInteger, nullable=False),
        sa.Column("window_length", sa.Double, nullable=False),
        sa.Column("ends_at", sa.Double, nullable=False),
        sa.Column("ending", sa.Text),
        sa.Column("acked_at", sa.Double),
        sa.Column("acked_by", sa.Text),
        sa.Column("acked_until", sa.Double, nullable=False),
        sa.Column("flaps", sa.Integer, nullable=False),
        sa.Column("recovers_at", sa.Double),
        sa.Column("source", sa.Text),
        sa.Column("starts_at", sa.Double),
        sa.Column("expires_at", sa.Double),
        sa.Column("family", Key),
        sa.Index("onebeat_incidents_by_end", "level", "ends_at", "opened_at"),
        partial_index(
            "onebeat_incidents_recovering", "recovers_at", where="recovers_at IS NOT NULL"
        ),
        partial_index("onebeat_incidents_expiring", "expires_at", where="expires_at IS NOT NULL"),
        partial_index("onebeat_incidents_by_family", "family", where="family IS NOT NULL"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "onebeat_groups",
        sa.Column("key", Key, primary_key=True),
        sa.Column("route", sa.Text, nullable=False),
        sa.Column("labels", sa.Text),
        sa.Column("level", sa.Integer, nullable=False),
        sa.Column("since", sa.Double),
        sa.Column("sent_at", sa.Double),
        sa.Column("reminded_at", sa.Double, nullable=False),
        sa.Column("steps", sa.Integer, nullable=False),
        sa.Column("acked_until", sa.Double, nullable=False),
        sa.Column("acked_by", sa.Text),
        sa.Column("due_at", sa.Double),
        sa.Index("onebeat_groups_due", "due_at"),
    )
    op.create_table(
        "onebeat_members",
        sa.Column("group_key", Key, primary_key=True),
        sa.Column("incident_id", Key, primary_key=True),
        sa.Column("new_since", sa.Double),
        sa.Column("was_muted", sa.Boolean, nullable=False),
        sa.Index("onebeat_members_by_incident", "incident_id"),
    )
    op.create_table(
        "onebeat_sources",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("since", sa.Double, nullable=False),
        sa.Column("seen_at", sa.Double, nullable=False),
    )
    op.create_table(
        "onebeat_heartbeats",
        sa.Column("key", Key, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("seen_at", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    op.create_table(
        "onebeat_streaks",
        sa.Column("key", Key, primary_key=True),
        sa.Column("runs", sa.Integer, nullable=False),
        sa.Column("counted_window", sa.Double, nullable=False),
    )
    now = time.time()
    for statement in _OPEN_INCIDENTS:
        op.execute(sa.text(statement).bindparams(now=now))


def _index(table: str, name: str, columns: str, where: str) -> None:
    partial = {"sqlite_where": sa.text(where), "postgresql_where": sa.text(where)}
    op.create_index(f"{table}_{name}", table, columns.split(), **partial)  # type: ignore[arg-type]
