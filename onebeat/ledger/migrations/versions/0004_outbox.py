"""Order by severity and kind, stalled channels, and resolves that overtake a forwarded alert."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from onebeat.ledger.schema import Key

revision = "0004"
down_revision = "0003"

_COLUMNS: dict[str, list[sa.Column[Any]]] = {
    "onebeat_windows": [sa.Column("failed_open_id", Key), sa.Column("repeated_at", sa.Double)],
    "onebeat_alerts": [sa.Column("details", sa.Text)],
    "onebeat_deliveries": [
        sa.Column("level", sa.Integer, nullable=False, server_default="1"),
        sa.Column("kind", Key, nullable=False, server_default=""),
        sa.Column("failing_since", sa.Double),
        sa.Column("progress", sa.Text),
        sa.Column("began_at", sa.Double),
    ],
    "onebeat_turns": [
        sa.Column("urgent_at", sa.Double, nullable=False, server_default="0"),
        sa.Column("last_kinds", sa.Text),
    ],
}


def upgrade() -> None:
    for table, columns in _COLUMNS.items():
        for column in columns:
            op.add_column(table, column)
    op.execute(
        """
        UPDATE onebeat_deliveries
        SET kind = a.kind, level = 3 - CAST(substr(a.severity, 2) AS INTEGER)
        FROM onebeat_alerts a
        WHERE a.id = alert_id AND state IN ('pending', 'failed')
        """
    )
    _index("in_turn", "channel level kind id due_at", "state = 'pending' AND level >= 0")
    _index("failing", "channel failing_since", "failing_since IS NOT NULL")
    op.create_table(
        "onebeat_resolves",
        sa.Column("key", Key, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Index("onebeat_resolves_by_time", "at"),
        sqlite_with_rowid=False,
    )


def _index(name: str, columns: str, where: str) -> None:
    op.create_index(
        f"onebeat_deliveries_{name}",
        "onebeat_deliveries",
        columns.split(),
        sqlite_where=sa.text(where),
        postgresql_where=sa.text(where),
    )
