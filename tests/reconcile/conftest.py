import pytest

from onebeat.redis_client import Redis
from onebeat_ops.up.demo.simulator import Simulator
from reconcile.providers import e2b
from tests.reconcile.world import World


@pytest.fixture
def simulator(monkeypatch):
    monkeypatch.setattr(e2b, "_FIRST_PAUSE", 0.01)
    with Simulator() as simulator:
        yield simulator


@pytest.fixture
def make_world(site, simulator, monkeypatch):
    worlds = []

    def make(url: str) -> World:
        worlds.append(world := World(site.activate(), simulator, url))
        now = Redis.now
        monkeypatch.setattr(Redis, "now", lambda redis: now(redis) + world.skew)
        return world

    yield make
    for world in worlds:
        world.engine.dispose()


@pytest.fixture
def world(make_world, any_site, any_database_url, tmp_path):
    """With the user's table and the ledger on SQLite, then both on PostgreSQL."""
    postgres = any_database_url.startswith("postgres")
    return make_world(any_database_url if postgres else f"sqlite:///{tmp_path / 'app.db'}")


@pytest.fixture
def sqlite_world(make_world, tmp_path):
    return make_world(f"sqlite:///{tmp_path / 'app.db'}")


@pytest.fixture
def postgres_world(make_world, postgres_url):
    return make_world(postgres_url)
