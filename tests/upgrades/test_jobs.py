"""Jobs across the upgrade from version 0.1: its ledger, and its processes beside ours."""

import time

import pytest

from tests.jobs.project import Project, assert_tiled, outcomes, runs, statuses
from tests.rig import wait_for
from tests.rig.release import released

APP = """
    onebeat.install(app)
    if os.environ.get("BILL_HAS_WINDOWS"):
        from onebeat.jobs import sightings
        sightings.EVERY, sightings.ALIVE_FOR = 0.5, 2  # A rollback is noticed sooner.
    window = {"base": onebeat.WindowTask, "safe_to_repeat": False}

    @app.task(**window)
    def meter():
        note("meter")

    @app.task(name="bill", **window if os.environ.get("BILL_HAS_WINDOWS") else {})
    def bill():
        note("bill")

    @app.task
    def plain(word):
        note(word)

    app.conf.beat_schedule = {
        "meter": {"task": "tasks.meter", "schedule": 2},
        "invoices": {"task": "bill", "schedule": 2},
        "plain": {"task": "tasks.plain", "schedule": 2, "args": ["plain"]},
        "held": {"task": "tasks.plain", "schedule": 2, "args": ["held"]},
    }
"""


def test_jobs_keep_their_history_pauses_and_last_spans(any_site, redis_server):
    site, old = any_site, released()
    shop = Project(site, redis_server.url, APP)
    worker, beat = site.worker(env=old, wait=False), site.beat(env=old)
    shop.wait_for("meter", 2), shop.wait_for("held")
    site.onebeat("pause", "held", env=old)
    beat.stop()
    wait_for(lambda: redis_server.client.llen("celery") == 0)
    worker.stop()
    redis_server.wipe()
    before = {event: len(shop.notes(event)) for event in ("meter", "plain", "held")}

    site.activate()
    assert outcomes("tasks.meter") == ["succeeded"] * before["meter"]
    assert outcomes("plain") == ["sent"] * before["plain"]
    site.replicas(1)
    assert_tiled(shop.wait_for("meter", before["meter"] + 2))
    wait_for(lambda: "succeeded" in outcomes("plain"))
    assert statuses()["held"].state == "paused" and len(shop.notes("held")) == before["held"]
    assert "tasks.meter" in site.onebeat("status", env=old).stdout


@pytest.mark.parametrize("first", ["beat", "worker"])
def test_a_rolling_upgrade_that_gives_a_task_windows_doubles_and_loses_nothing(
    site, redis_server, first
):
    """Each mix of old and new processes stands for two due times. One order is rolled back."""
    shop = Project(site, redis_server.url, APP)
    old, new = released(), {"BILL_HAS_WINDOWS": "1"}
    running = {"worker": site.worker(env=old), "beat": site.beat(env=old)}
    site.activate()

    def two_due_times():
        return shop.wait_for("meter", 2, after=time.time())[-1]["end"]

    def replace(role, env):
        leaving, running[role] = running[role], getattr(site, role)(env=env)
        two_due_times()
        leaving.stop()
        return two_due_times()

    start = two_due_times()
    replace(first, new)
    end = replace("worker" if first == "beat" else "beat", new)
    jobs = {"plain": "plain", "bill": "invoices"}

    def dues(job):
        return [run.window for run in runs(job)]

    for job in jobs.values():
        wait_for(lambda job=job: "queued" not in [r.outcome for r in runs(job) if r.window < end])
    assert {run.outcome for run in runs("plain")} <= {"sent", "queued", "running", "succeeded"}
    assert "succeeded" in outcomes("plain") and statuses()["bill"].entry == "invoices"
    if first == "worker":
        running["worker"].stop()
        running["worker"] = site.worker(env=old)
        two_due_times()
    running["beat"].stop()
    wait_for(lambda: redis_server.client.llen("celery") == 0)
    running["worker"].stop()

    assert_tiled(shop.notes("meter"))
    for event, job in jobs.items():
        # An old beat's "sent" and a new worker's outcome may both tell of one due time.
        ended = {run.window for run in runs(job) if run.outcome != "queued"}
        # The last two may have gone to the old worker just before the beat stopped.
        assert len(ended) <= len(shop.notes(event)) <= min(len(ended) + 2, len(set(dues(job))))
        claimed = [note["end"] for note in shop.notes(event) if "end" in note]
        assert len(claimed) == len(set(claimed))
    assert set(range(int(start), int(end), 2)) <= set(dues("plain"))
