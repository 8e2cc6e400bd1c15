"""`doctor`, `init` and `migrate`."""

import json
import re
import sqlite3
from contextlib import closing

import pytest

from alerts import channels
from onebeat import hosting, runtime
from onebeat_ops.up.demo.simulator import Simulator
from tests.reconcile.world import World
from tests.rig import Answer, RedisServer, free_port, wait_for


def examine(site, *args):
    """The exit code, and the findings by name."""
    done = site.onebeat("doctor", "--json", *args, check=False)
    assert done.stderr == "" and "hush" not in done.stdout
    return done.returncode, {finding["name"]: finding for finding in json.loads(done.stdout)}


def not_ok(findings):
    return {name: one["state"] for name, one in findings.items() if one["state"] != "ok"}


@pytest.fixture
def world(site, tmp_path):
    with Simulator() as simulator:
        world = World(site, simulator, f"sqlite:///{tmp_path / 'app.db'}")
        yield world
        world.engine.dispose()


def test_doctor_tries_everything_and_sends_and_writes_nothing(world, receiver, redis_server):
    sandbox = world.project(really="paused")
    query = '[checks.stuck]\nevery = "1m"\nquery = "select id as subject from projects"'
    world.site.configure(query, broker_url=redis_server.url)
    code, findings = examine(world.site)
    assert (code, not_ok(findings)) == (0, {"replicas": "warning"})
    assert list(findings) == [
        "settings", "redis_url", "broker_url", "database_url", "replicas", "app_database_url",
        "channels.ops", "checks.stuck", "reconcile",
    ]  # fmt: skip
    assert receiver.requests == [] and world.statuses() == {sandbox: "running"}


def test_doctor_reports_every_fault_at_once_with_its_remedy(world):
    world.project()
    world.configure(provider={"api_key": "hush"})
    world.site.configure(
        f"""
        [channels.chat]
        type = "slack"
        url = "${{NOT_SET_HERE}}"
        [checks.column]
        every = "1m"
        query = "select id as subject from projects"
        title = "{{email}}"
        [checks.table]
        every = "1m"
        query = "select id as subject from absent"
        [checks.api]
        every = "1m"
        url = "http://me:hush@127.0.0.1:{free_port()}/hush"
        """,
        redis_url=f"redis://:hush@127.0.0.1:{free_port()}",
        broker_url=f"amqp://me:hush@127.0.0.1:{free_port()}",
        database_url=f"postgresql://me:hush@127.0.0.1:{free_port()}/ledger",
    )
    code, findings = examine(world.site)
    expected = {
        "redis_url": ("refused", "Start the server"),
        "broker_url": ("refused", "Start the server"),
        "database_url": ("refused", "Start the server"),
        "replicas": ("unknown", "redis_url"),
        "channels.chat": ("NOT_SET_HERE", "Export it"),
        "checks.column": ("email", "columns"),
        "checks.table": ("absent", "tables"),
        "checks.api": ("refused", "url"),
        "reconcile": ("401", "api_key"),
    }
    assert code == 2 and not_ok(findings).keys() == expected.keys()
    for name, (cause, remedy) in expected.items():
        assert cause in findings[name]["detail"] and remedy in findings[name]["remedy"], name
    assert world.site.onebeat("doctor", check=False).stdout.count("To mend:") == len(expected)


@pytest.mark.parametrize(
    ("config", "state", "remedy"),
    [
        ("maxmemory 100mb\nmaxmemory-policy allkeys-lru", "warning", "noeviction"),
        ("maxmemory 100mb\nmaxmemory-policy volatile-lru", "warning", "noeviction"),
        ("maxmemory 100mb", "ok", ""),
        ("maxmemory 1", "failed", "Redis is full"),
        ("requirepass another", "failed", "password"),
        ('rename-command INFO ""', "warning", "noeviction"),
    ],
)
def test_doctor_finds_a_redis_that_cannot_keep_claims(site, tmp_path, config, state, remedy):
    with RedisServer(tmp_path / "other", config=config) as server:
        site.configure(redis_url=server.url)
        code, findings = examine(site)
    assert findings["redis_url"]["state"] == state and code == (state == "failed")
    assert remedy in (findings["redis_url"]["remedy"] or "")


def test_doctor_finds_replicas_on_different_ledgers(site):
    site.beat(env={"ONEBEAT_DATABASE_URL": "sqlite:///other.db", "ONEBEAT_REPLICA": "astray"})
    wait_for(lambda: examine(site)[0] == 1)
    assert "different ledgers: this command / astray" in site.onebeat("doctor", check=False).stdout


def test_doctor_sends_a_test_message_only_when_asked(site, receiver):
    assert examine(site, "--send")[0] == 0
    assert len(receiver.alerts("onebeat_test")) == 1
    receiver.answer = Answer(404)
    code, findings = examine(site, "--send")
    assert code == 1 and "404" in findings["channels.ops"]["detail"]


def test_a_test_message_leaves_no_incident_open(site, receiver):
    pager = f'type = "pagerduty"\nrouting_key = "{"a" * 32}"\nurl = "{receiver.url}"'
    site.configure(f"[channels.pager]\n{pager}", webhook_url=None)
    receiver.answer = Answer(202)
    assert examine(site, "--send")[0] == 0
    opened, closed = (request.json for request in receiver.requests)
    assert (opened["event_action"], closed["event_action"]) == ("trigger", "resolve")
    assert opened["dedup_key"] == closed["dedup_key"]


def test_every_setting_that_init_writes_is_valid_once_uncommented(site, monkeypatch):
    site.config.unlink()
    site.onebeat("init")
    text = re.sub(r"(?m)^#(?=[\w\[])", "", site.config.read_text())
    site.config.write_text(text)
    for name in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(name, "http://127.0.0.1:9" if name.endswith("_URL") else "a" * 32)
    monkeypatch.setenv("APP_DATABASE_URL", "sqlite:///app.db")
    site.activate()
    settings = runtime.current().settings  # Parsed only: nothing is connected to.
    assert len(channels.load(settings.channels)) == 4 and len(settings.routes) == 2
    names = {job.name for job in hosting.jobs(settings)}
    assert names == {"checks.low_credits", "checks.api", "reconcile.run"}


def test_migrate_creates_the_ledger_and_may_be_repeated(site, tmp_path):
    assert site.onebeat("migrate").stdout == site.onebeat("migrate").stdout
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as db:
        assert db.execute("select count(*) from onebeat_alerts").fetchone() == (0,)
