"""A job is the same job after its entry's name, its task's name or its arguments have changed."""

import time

import pytest

from onebeat import runtime
from onebeat.jobs import control
from tests.jobs.project import assert_tiled, runs, statuses, wait_for_a_claiming_worker
from tests.jobs.shop import HOUR
from tests.rig import wait_for


def test_renaming_tasks_in_a_rolling_deploy_leaves_no_overlap_and_no_gap(project, site):
    shop = project("""
    onebeat.install(app)
    VERSION = os.environ["VERSION"]

    @app.task(name=f"meter_{VERSION}", base=onebeat.WindowTask, safe_to_repeat=False)
    def meter():
        note("meter")

    @app.task(name=f"bill_{VERSION}")
    def bill():
        note("bill")

    app.add_periodic_task(1, meter.s(), name="meter")
    app.add_periodic_task(1, bill.s(), name="bill")
    """)
    site.activate()
    old, new = {"VERSION": "old"}, {"VERSION": "new"}
    worker = site.worker(env=old)
    wait_for_a_claiming_worker()
    beat = site.beat(env=old)
    shop.wait_for("meter", 2)
    site.beat(env=new)
    beat.stop()
    wait_for(lambda: "has no task named bill_new" in worker.output())
    site.worker(env=new), site.beat(env=old)
    shop.wait_for("meter", 3, after=time.time())
    last = time.time()
    wait_for(lambda: {r.outcome for r in runs("bill") if r.window < last} == {"succeeded"}, 60)
    assert_tiled(shop.notes("meter"))
    assert_tiled([note for note in shop.notes("bill") if note["end"] < last])
    assert len(statuses()) == 2


@pytest.mark.parametrize(
    "change", [{"name": "renamed"}, {"task": "other"}, {"args": [2]}], ids=lambda one: str(*one)
)
def test_a_changed_plain_entry_keeps_its_history_and_goes_once(any_site, shop, clock, change):
    shop.add("nightly", HOUR, args=[1])
    shop.start()
    clock.set(HOUR)
    shop.tick()
    shop.entries.clear()
    name = change.get("name", "nightly")
    shop.add(name, HOUR, task=change.get("task", "bill"), args=change.get("args", [1]))
    shop.start()
    shop.broker.client.delete(*shop.broker.client.keys("*:job:*"))  # The ledger alone must know.
    clock.set(2 * HOUR)
    assert len(shop.messages()) == 2
    assert list(statuses()) == [name] and [run.job for run in runs(name)] == [name] * 2
    assert runtime.current().ledger.write(lambda db: control.pause(db, name)) == [name]


def test_a_window_that_ran_under_the_new_name_before_beat_knew_it_is_not_repeated(shop, clock):
    def meter():
        pass

    shop.add("usage", HOUR)
    shop.start(), shop.stop()
    clock.set(HOUR + 1)
    assert shop.window_task(meter, safe=False, window="1h")()["outcome"] == "ran"
    shop.add("usage", HOUR, task="meter")
    shop.start()
    assert shop.messages() == []
    assert [run.job for run in runs("meter")] == list(statuses()) == ["meter"]


def test_a_new_entry_may_take_the_name_that_another_has_left(shop, clock):
    for entries in ({"a": 1}, {"b": 1}, {"a": 2, "b": 1}):
        shop.entries.clear()
        for name, account in entries.items():
            shop.add(name, HOUR, args=[account])
        shop.start()
    shop.beats.reverse()
    clock.set(HOUR)
    assert len(shop.messages()) == 2
    assert sorted(run.job for run in runs()) == ["a", "b"]
