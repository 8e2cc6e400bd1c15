"""Reconcile on real workers and beats, and from the command line."""

import json
import runpy
import threading
import time
from types import SimpleNamespace

import pytest
from celery import Celery

from tests.reconcile.world import World
from tests.rig import wait_for

YEAR = "365d"


@pytest.fixture
def world(site, simulator, tmp_path):
    world = World(site, simulator, f"sqlite:///{tmp_path / 'app.db'}")
    world.configure(every=YEAR)
    yield world
    world.engine.dispose()


@pytest.fixture
def app(world, celery_setup):
    """Sends tasks to two replicas' workers, and reads their results."""
    world.site.activate()
    with Celery(set_as_current=False) as app:
        app.config_from_object(SimpleNamespace(**runpy.run_module("celeryconfig")))
        yield app


def test_two_ticks_at_once_and_a_third_in_the_window_make_one_listing(world, app):
    sandbox = world.project("running", "paused")
    listing_may_end = threading.Event()
    world.provider.before = lambda *_: listing_may_end.wait(60) and None
    ticks = [app.send_task("reconcile.run") for _ in range(2)]
    wait_for(lambda: any(tick.ready() for tick in ticks), what="one tick to give way")
    listing_may_end.set()
    results = [tick.get(timeout=30) for tick in ticks]
    results.append(app.send_task("reconcile.run").get(timeout=30))
    assert sorted(result["outcome"] for result in results) == ["ran", "skipped", "skipped"]
    assert world.provider.requests["listing"] == 1
    assert world.statuses() == {sandbox: "paused"}

    forced = app.send_task("reconcile.run", kwargs={"force": True}).get(timeout=30)
    assert (forced["outcome"], world.provider.requests["listing"]) == ("ran", 2)


def test_the_preview_task_is_short_and_writes_nothing(world, app):
    world.projects(200, "running", "paused")
    result = app.send_task("reconcile.preview").get(timeout=30)
    assert next(iter(result.items())) == ("outcome", "previewed")
    assert result["proposed"] == 200
    assert result["changes"][0] == "1: running -> paused (proposed)"
    assert len(repr(result)) < 1024
    assert set(world.statuses().values()) == {"running"}


def test_passes_go_on_with_redis_dead_and_are_one_a_window_when_it_returns(world, redis_server):
    period, listings = 2, []
    world.configure(every=period)
    world.provider.before = lambda route, _: (
        listings.append(time.time()) if route == "list" else None
    )
    drifting, dying = world.projects(2)
    world.site.replicas(2)
    wait_for(lambda: listings, what="a first pass")

    redis_server.kill()
    world.provider.pause(drifting)
    world.provider.kill(dying)
    corrected = {drifting: "paused", dying: "stopped"}
    wait_for(lambda: world.statuses() == corrected, 60, "passes without Redis")

    redis_server.start()
    wait_for(lambda: redis_server.client.keys("*reconcile.run*"), 60, "a claim in Redis")
    settled = len(listings) + 1
    wait_for(lambda: len(listings) >= settled + 5, 90, "five more passes")
    # Counted over the whole stretch, since a late listing may fall into the next window.
    first, *_, last = latest = listings[settled:]
    assert len(latest) <= last // period - first // period + 2
    runs = json.loads(world.site.python(RUNS).stdout)
    windows = [window for window, started_at in runs if started_at >= first - period / 2]
    assert len(windows) == len(set(windows)) >= 4


RUNS = """
    import json
    from onebeat import runtime
    from onebeat.jobs import report

    runs = runtime.current().ledger.read(lambda db: report.runs(db, "reconcile.run"))
    print(json.dumps([(run.window, run.started_at) for run in runs]))
"""


def test_the_command_corrects_the_table_and_a_dry_run_does_not(world):
    sandbox = world.project("running", "paused")
    assert sandbox in world.site.onebeat("run", "reconcile", "--dry-run").stdout
    assert world.statuses() == {sandbox: "running"}
    world.site.onebeat("run", "reconcile")
    assert world.statuses() == {sandbox: "paused"}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"every": "soon"}, "reconcile.every"),
        ({"columns": {"id": "id", "sandbox_id": "sbx", "state": "status"}}, "projects.sbx"),
        ({"provider": {"api_key": "e2b_wrong"}}, "reconcile.provider.api_key"),
        (None, "there is no database at"),
    ],
)
def test_the_command_gives_one_message_that_names_the_cause(world, tmp_path, keys, cause):
    if keys:
        world.configure(**keys)
    else:
        world.site.configure(app_database_url=f"sqlite:///{tmp_path / 'absent.db'}")
    done = world.site.onebeat("run", "reconcile", check=False)
    assert done.returncode
    [message] = done.stderr.strip().splitlines()
    assert cause in message
