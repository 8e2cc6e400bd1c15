"""One browser, two servers and one pair of stores for each module. Each test finds them empty."""

import contextlib
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from playwright.sync_api import expect

from onebeat import runtime
from onebeat.ledger.schema import identity, metadata
from tests.console.browsing import log_in
from tests.ops.serving import Server, chromium
from tests.rig import Answer, Proxy, Receiver, RedisServer, Site, wait_for

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, postgres_server):
    """The servers reach each store through a link that a test can cut."""
    folder, database_url = tmp_path_factory.mktemp("console"), postgres_server.create_database()
    with (
        RedisServer(folder / "redis") as redis,
        Receiver() as receiver,
        Proxy(redis.url) as to_redis,
        Proxy(database_url) as to_ledger,
        Site(folder / "test", receiver.url, redis_url=redis.url, database_url=database_url) as site,
        Site(
            folder / "web", receiver.url, redis_url=to_redis.url, database_url=to_ledger.url
        ) as web,
    ):
        site.activate()
        runtime.current().ledger.migrate()
        links = {"Redis": to_redis, "ledger": to_ledger}
        other, server = Server(web, "other", wait=False), Server(web)
        yield SimpleNamespace(
            site=site,
            server=server,
            other=other.wait(),
            redis=redis,
            receiver=receiver,
            links=links,
        )
    postgres_server.drop_database(database_url)


@pytest.fixture
def console(deployment):
    yield deployment
    for link in deployment.links.values():
        link.start()
    deployment.receiver.answer = Answer(200)
    tables = [table for table in metadata.tables.values() if table is not identity]
    runtime.current().ledger.write(lambda db: [db.execute(sa.delete(each)) for each in tables])
    deployment.redis.client.flushall()
    deployment.site.configure(replace=True)
    deployment.receiver.requests.clear()
    servers = deployment.server, deployment.other
    wait_for(lambda: all(b" down<" not in each.ask("GET", "/").data for each in servers))


@pytest.fixture
def new_page(browser):
    with contextlib.ExitStack() as contexts:
        yield lambda **options: contexts.enter_context(browser.new_context(**options)).new_page()


@pytest.fixture
def page(console, new_page):
    """Logged in as on-call. The test fails if a script breaks, or loads from elsewhere."""
    url, faults = console.server.url, []
    page = new_page(base_url=url, timezone_id="UTC")
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
    page.on("request", lambda asked: asked.url.startswith("http://127.") or faults.append(asked))
    log_in(page, "/activity")
    yield page
    assert faults == []
