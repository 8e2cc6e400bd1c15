"""Which settings win, and how few a laptop needs."""

import pytest
from celery import Celery

from onebeat import SettingsError, runtime, settings
from onebeat.errors import Unavailable
from tests.rig import Site

CONSOLE = {"channels": {"screen": {"type": "console"}}}
PAGER = {"channels": {"pager": {"type": "webhook", "url": "http://127.0.0.1:1/"}}}


def app_with(own, **options):
    app = Celery("shop", set_as_current=False, **options)
    app.conf.onebeat = own
    return app


@pytest.fixture
def laptop(tmp_path):
    with Site(tmp_path / "laptop") as site:
        yield site.activate()


def test_a_tests_console_channel_outranks_the_files_pager_and_its_routes(site, receiver):
    site.configure('[[routes]]\nchannels = "ops"', default_channels=["ops"])
    done = site.python(f"""
        import alerts, celery, onebeat
        app = celery.Celery("shop")
        onebeat.install(app)
        app.conf.onebeat = {CONSOLE}
        alerts.send("from_a_test", severity="P0")
    """)
    assert "from_a_test" in done.stdout
    assert not receiver.accepted


def test_the_environment_outranks_the_app_and_the_file_fills_in(site, monkeypatch):
    site.configure(namespace="file", retention="2h")
    site.activate()
    app = app_with({"namespace": "app"})
    assert (settings.load(app).namespace, settings.load(app).retention) == ("app", 7200)
    monkeypatch.setenv("ONEBEAT_NAMESPACE", "environment")
    assert settings.load(app).namespace == "environment"


def test_an_apps_settings_hold_though_the_file_was_read_before_it_was_imported(site):
    site.activate()
    assert list(runtime.current().settings.channels) == ["ops"]
    runtime.adopt(app_with(CONSOLE))
    assert list(runtime.current().settings.channels) == ["screen"]


def test_a_console_channel_is_all_that_a_laptop_needs(laptop, caplog):
    laptop.configure('[channels.screen]\ntype = "console"')
    redis = runtime.current().redis
    assert (redis.configured, redis.up) == (False, False)
    for call in (lambda: redis.call("PING"), lambda: redis.subscribe("a")):
        with pytest.raises(Unavailable, match="redis_url is not set"):
            call()
    assert not caplog.records

    done = laptop.python("import alerts; print([alerts.send('hi', 1).status for _ in 'ab'])")
    assert "['accepted', 'duplicate']" in done.stdout
    assert (laptop.folder / ".onebeat/ledger.db").exists()


@pytest.mark.parametrize(
    ("own", "missing"),
    [
        (PAGER, "redis_url"),
        ({"channels": CONSOLE["channels"] | PAGER["channels"]}, "redis_url"),
        (CONSOLE | {"database_url": "postgresql://db/ledger"}, "redis_url"),
        ({}, "redis_url"),
        (PAGER | {"redis_url": "redis://cache"}, "database_url"),
    ],
)
def test_a_store_that_production_left_out_is_a_mistake(laptop, own, missing):
    with pytest.raises(SettingsError, match=f"{missing}: is required"):
        settings.load(app_with(own, broker="amqp://rabbit"))


@pytest.mark.parametrize("command", ["worker", "beat"])
def test_nothing_that_schedules_starts_without_redis(laptop, command):
    laptop.configure('[channels.screen]\ntype = "console"')
    laptop.write(
        "shop.py",
        "import celery, onebeat\napp = celery.Celery(broker='memory://')\nonebeat.install(app)",
    )
    for app in ("tasks", "shop"):
        done = laptop.run("celery", "-A", app, command, check=False)
        assert (done.returncode, "redis_url: is required" in done.stderr) == (2, True)


def test_a_short_token_is_refused_by_the_server_and_stops_no_alert(site, receiver):
    site.env["ONEBEAT_TOKEN"] = "fifteen-letters"
    for command in ("serve", "up"):
        done = site.onebeat(command, check=False)
        assert (done.returncode, "shorter than 16 characters" in done.stderr) == (2, True)
    site.onebeat("send", "disk")
    receiver.wait_for_alerts(1)


def test_a_runtime_built_by_hand_is_current_inside_its_block(site):
    site.activate()
    usual, given = runtime.current(), runtime.Runtime(settings.load())
    with runtime.using(given):
        assert runtime.current() is given
    assert runtime.current() is usual
