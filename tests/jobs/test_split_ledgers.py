"""Replicas that each have the default ledger, so that only Redis is shared."""

import time
from itertools import pairwise

from onebeat import runtime
from onebeat.jobs import rules, sightings
from tests.jobs.project import assert_tiled, runs
from tests.jobs.shop import HOUR
from tests.rig import wait_for


def see_another_ledger():
    sightings._note(runtime.current(), [sightings._OTHER_LEDGER])


def test_each_due_time_runs_once_across_a_wipe(project, site, redis_server):
    shop = project("""
    onebeat.install(app)

    @app.task(base=onebeat.WindowTask, safe_to_repeat=False)
    def meter():
        note("meter")

    @app.task
    def plain():
        note("plain")

    app.add_periodic_task(2, meter.s(), name="meter"), app.add_periodic_task(2, plain.s(), name="p")
    """)
    for name in "ab":
        env = {"ONEBEAT_DATABASE_URL": f"sqlite:///{name}.db", "ONEBEAT_REPLICA": name}
        site.worker(env=env, wait=False), site.beat(env=env)
    shop.wait_for("plain", 3, after=time.time())
    assert_tiled(shop.notes("meter"))
    shop.wait_for("meter", after=time.time())
    redis_server.wipe()
    shop.wait_for("meter", 3, after=time.time())
    spans = sorted((note["start"], note["end"]) for note in shop.notes("meter"))
    assert all(one[1] <= other[0] for one, other in pairwise(spans)), spans
    dues = [note["end"] for note in shop.notes("plain")]
    assert len(dues) == len(set(dues))


def test_a_finished_window_does_not_run_again_after_a_wipe(site, shop, clock, tmp_path):
    def meter():
        return "billed"

    task, results = shop.window_task(meter, safe=False, window="1h"), []
    for hour, machine in [(0, "b"), (1, "a"), (1, "b"), (2, "b")]:
        site.configure(database_url=f"sqlite:///{tmp_path / machine}.db")
        clock.set(hour * HOUR + 1)
        runtime.adopt(shop.app)
        results.append(task())
        see_another_ledger()
        if machine == "a":
            shop.broker.wipe()
            site.configure(database_url=f"sqlite:///{tmp_path / 'b'}.db")
            see_another_ledger()
    assert [each["outcome"] for each in results] == ["ran", "ran", "skipped", "ran"]
    assert results[2]["reason"] == rules.FORGOTTEN
    assert [run.outcome for run in runs()] == ["succeeded", "in doubt", "succeeded"]


def test_a_plain_due_time_from_before_a_wipe_is_in_doubt_and_not_published(shop, clock):
    shop.add("bill", HOUR)
    shop.start(), shop.stop()
    clock.set(HOUR + 60)
    shop.broker.wipe()
    see_another_ledger()
    shop.start()
    clock.set(HOUR + 61)
    assert shop.messages() == []
    wait_for(lambda: [run.outcome for run in runs()] == ["in doubt"])
