"""The user's database, and a site that runs checks on it."""

import pytest
import sqlalchemy as sa

from alerts import checks
from onebeat import jobs, runtime
from tests.rig import wait_for


class App:
    """The user's tables."""

    def __init__(self, url):
        self.url = url
        self._engine = sa.create_engine(url, poolclass=sa.NullPool)
        self.execute("create table builders (id integer primary key, email text, credits numeric)")

    def execute(self, statement, parameters=None):
        with self._engine.begin() as db:
            db.execute(sa.text(statement), parameters)

    def set_credits(self, balances):
        self.execute(
            "insert into builders values (:id, :email, cast(:credits as numeric)) "
            "on conflict (id) do update set credits = excluded.credits",
            [{"id": n, "email": f"b{n}@example.com", "credits": v} for n, v in balances.items()],
        )


@pytest.fixture(params=["sqlite", "postgres"])
def app(request, site, tmp_path):
    """The user's database and the ledger, both on SQLite and then both on PostgreSQL."""
    url = f"sqlite:///{tmp_path / 'app.db'}"
    if request.param == "postgres":
        url = request.getfixturevalue("postgres_url")
        site.configure(database_url=url)
    site.configure(app_database_url=url)
    return App(url)


@pytest.fixture
def run(site):
    """Runs a check in this process, through its claim, and waits until all is delivered."""
    from alerts.store.tables import PENDING

    def run(name, *, force=True, delivered=True):
        current = runtime.current()
        [job] = [job for job in checks.jobs(current.settings) if job.name == f"checks.{name}"]
        pending = sa.select(sa.func.count()).where(PENDING)
        try:
            return jobs.run(job, force=force)
        finally:
            if delivered:
                wait_for(lambda: not current.ledger.read(lambda db: db.scalar(pending)), 60)

    site.activate()
    return run
