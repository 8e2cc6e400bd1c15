"""The demo's business: builders with credits, and projects that run in sandboxes."""

import contextlib
import sqlite3
import time
from pathlib import Path
from typing import Any

from onebeat_ops.up.demo.simulator import Simulator

BUILDERS = 40

_SETTINGS = """\
app_database_url = "sqlite:///app.db"

[checks.low_credits]
every = "2s"
query = "select id as subject, email, credits from builders where credits < 5"
title = "{{email}} has {{credits}} credits left"

[reconcile]
every = "2s"
provider = {{ type = "e2b", api_key = "{provider.api_key}", url = "{provider.url}" }}
table = "projects"
columns = {{ id = "id", sandbox_id = "sandbox_id", state = "status" }}
states = {{ running = "running", paused = "paused", gone = "stopped" }}
"""


class Sample:
    """Writes the database and the settings into `folder`. Each builder has one project."""

    def __init__(self, folder: Path, provider: Simulator) -> None:
        self.provider = provider
        self.listed_at: list[float] = []
        provider.before = self._note_listing
        self.settings = folder / "onebeat.toml"
        self.settings.write_text(_SETTINGS.format(provider=provider))
        self.mail_outage = folder / "mail-outage"
        """While this file exists, the task in `shop.py` fails."""
        self._database = folder / "app.db"
        self._execute("pragma journal_mode = wal")
        self._execute("create table builders (id integer primary key, email text, credits integer)")
        self._execute(
            "create table projects (id integer primary key, sandbox_id text, status text)"
        )
        for builder in range(1, BUILDERS + 1):
            email = f"builder{builder}@example.com"
            self._execute("insert into builders values (?, ?, 100)", builder, email)
            self._add_project()

    def set_credits(self, builder: int, credits: int) -> None:
        self._execute("update builders set credits = ? where id = ?", credits, builder)

    def drift(self, count: int) -> None:
        """Change sandboxes behind the table's back. A new project replaces each one that dies."""
        for state in self.provider.drift(count).values():
            if state == "gone":
                self._add_project()

    def stale_rows(self) -> int:
        actual = self.provider.states()
        rows = self._execute("select sandbox_id, status from projects")
        return sum(status != actual.get(sandbox, "stopped") for sandbox, status in rows)

    def _note_listing(self, route: str, _: str) -> None:
        if route == "list":  # The sandboxes fit one page, so a request is a listing.
            self.listed_at.append(time.time())

    def _add_project(self) -> None:
        self._execute("insert into projects values (null, ?, 'running')", self.provider.start())

    def _execute(self, statement: str, *values: object) -> list[Any]:
        with contextlib.closing(sqlite3.connect(self._database, timeout=30)) as db, db:
            return db.execute(statement, values).fetchall()
