"""A user's database, a simulated provider, and the settings that join them."""

import json

import sqlalchemy as sa

from onebeat import runtime
from reconcile import passes, records

PERIOD = 120


def toml(value) -> str:
    if isinstance(value, dict):
        pairs = [f"{json.dumps(k)} = {toml(v)}" for k, v in value.items() if v is not None]
        return "{" + ", ".join(pairs) + "}"
    return json.dumps(value)


class World:
    """The table is `projects`, and its word for gone is "stopped"."""

    def __init__(self, site, simulator, url: str) -> None:
        self.site, self.provider, self.url = site, simulator, url
        self.engine = sa.create_engine(url)
        self.postgres = self.engine.name == "postgresql"
        self.skew = 0.0
        self._last_id = 0
        self.sql(
            "create table projects (id integer primary key, sandbox_id text, status text,"
            " version integer default 0, deleted boolean default false)"
        )
        self.configure()

    def configure(self, provider=None, **keys) -> None:
        e2b = {"type": "e2b", "api_key": self.provider.api_key, "url": self.provider.url}
        table = {
            "provider": e2b | (provider or {}),
            "table": "projects",
            "columns": {"id": "id", "sandbox_id": "sandbox_id", "state": "status"},
            "states": {"running": "running", "paused": "paused", "gone": "stopped"},
        } | keys
        lines = "\n".join(f"{key} = {toml(value)}" for key, value in table.items())
        self.site.configure(f"[reconcile]\n{lines}", replace=True, app_database_url=self.url)

    def use_version(self, **keys) -> None:
        columns = {"id": "id", "sandbox_id": "sandbox_id", "state": "status", "version": "version"}
        self.configure(columns=columns, **keys)

    def sql(self, statement: str, rows=None, **values):
        with self.engine.begin() as db:
            result = db.execute(sa.text(statement), rows or values)
            return [tuple(row) for row in result] if result.returns_rows else None

    def add_rows(self, sandbox_ids, status: str = "running") -> None:
        rows = [
            {"id": number, "sandbox_id": sandbox_id, "status": status}
            for number, sandbox_id in enumerate(sandbox_ids, self._last_id + 1)
        ]
        self._last_id += len(rows)
        names = "id, sandbox_id, status"
        self.sql(f"insert into projects ({names}) values (:id, :sandbox_id, :status)", rows)

    def project(self, row: str = "running", really: str = "running", **options) -> str:
        return self.projects(1, row, really, **options)[0]

    def projects(self, count: int, row: str = "running", really: str = "running", **options):
        """Add rows that say `row`, with sandboxes that are `really` so. Returns the sandboxes."""
        sandbox_ids = [self.provider.start(state=really, **options) for _ in range(count)]
        self.add_rows(sandbox_ids, row)
        for sandbox_id in sandbox_ids if really == "gone" else ():
            self.provider.kill(sandbox_id)
        return sandbox_ids

    def statuses(self) -> dict[str, str]:
        return dict(self.sql("select sandbox_id, status from projects"))

    def run(self, after: float = 0):
        """A pass, `after` so many seconds on Onebeat's clock."""
        self.skew += after
        return passes.run()

    def settle(self):
        """Two passes a period apart, which is what a dead sandbox takes."""
        self.run()
        return self.run(after=PERIOD)

    def audit(self) -> list[tuple]:
        rows = records.audit(runtime.current().ledger)
        return sorted((row["sandbox_id"], row["old"], row["new"], row["outcome"]) for row in rows)

    def when(self, route: str, act, nth: int = 1) -> None:
        """Call `act` once, as the provider is about to answer the `nth` such request from now."""
        requests = iter(range(1, 10**9))

        def before(asked, target):
            if asked == route and next(requests) == nth:
                act()

        self.provider.before = before
