"""Fixtures over tests/rig: real servers and processes, fresh for each test."""

import os

import pytest
from hypothesis import HealthCheck, settings
from pytest_celery import (
    CeleryTestBackend,
    CeleryTestBroker,
    CeleryTestWorker,
    CeleryWorkerCluster,
)

from tests.rig import PostgresServer, Proxy, Receiver, RedisServer, Site, wait_until_ready
from tests.rig.nodes import RedisContainer, WorkerContainer

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Show how each process's log ends beside a failure."""
    report = yield
    if report.failed and (folder := getattr(item, "funcargs", {}).get("tmp_path")):
        for log in sorted(folder.rglob("*.log")):
            if not log.name.startswith("redis-"):
                lines = log.read_text(errors="replace").splitlines()
                report.sections.append((log.name, "\n".join(lines[-30:])))
    return report


@pytest.fixture(autouse=True, scope="session")
def _without_the_developers_settings():
    """A test must never reach the stores that the developer's shell names."""
    for name in ("APP", "CONFIG", "REDIS_URL", "BROKER_URL", "DATABASE_URL", "APP_DATABASE_URL"):
        os.environ.pop(f"ONEBEAT_{name}", None)
    for name in ("CELERY_BROKER_URL", "CELERY_RESULT_BACKEND"):
        os.environ.pop(name, None)


@pytest.fixture
def redis_server(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    url = postgres_server.create_database()
    yield url
    postgres_server.drop_database(url)


@pytest.fixture
def postgres_proxy(postgres_url):
    with Proxy(postgres_url) as proxy:
        yield proxy


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path / 'ledger.db'}"


@pytest.fixture(params=["sqlite", "postgres"])
def any_database_url(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return f"sqlite:///{tmp_path / 'any.db'}"


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def site(tmp_path, redis_server, database_url, receiver):
    stores = {"redis_url": redis_server.url, "database_url": database_url}
    with Site(tmp_path / "site", receiver.url, **stores) as site:
        yield site


@pytest.fixture
def any_site(any_database_url, site):
    """The site with its ledger on SQLite, then on PostgreSQL."""
    site.configure(database_url=any_database_url)
    return site


@pytest.fixture
def patient(monkeypatch):
    """For a test of many writes, in which a slow disk must not count as the ledger's outage."""
    monkeypatch.setattr("alerts.outbox.SHORT_DEADLINE", 30)


@pytest.fixture
def celery_broker(redis_server):
    return CeleryTestBroker(RedisContainer(redis_server))


@pytest.fixture
def celery_backend(redis_server):
    return CeleryTestBackend(RedisContainer(redis_server))


@pytest.fixture
def celery_worker_cluster(site, celery_setup_app):
    """Two replicas' workers. To give them settings, override `site` in the test's module."""
    workers = [site.worker(wait=False) for _ in range(2)]
    containers = [WorkerContainer(wait_until_ready(worker)) for worker in workers]
    return CeleryWorkerCluster(*(CeleryTestWorker(each, celery_setup_app) for each in containers))


@pytest.fixture
def celery_worker(celery_worker_cluster):
    return celery_worker_cluster[0]
