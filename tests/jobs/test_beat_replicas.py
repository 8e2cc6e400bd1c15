"""Real beats and workers, on a project of the user's own."""

import time

from tests.jobs.project import assert_tiled, runs, statuses
from tests.rig import RedisServer, holds_for, wait_for
from tests.topologies.rabbitmq import rabbitmq

WELL = {"queued", "running", "succeeded"}
THREE_KINDS = """
    PERIOD = float(os.environ.get("PERIOD", 1))

    @app.task(base=onebeat.WindowTask, safe_to_repeat=True)
    def safe():
        note("safe")

    @app.task(base=onebeat.WindowTask, safe_to_repeat=False)
    def meter():
        note("meter")

    @app.task
    def plain(word):
        note("plain", word=word)

    app.conf.beat_schedule = {
        "safe": {"task": "tasks.safe", "schedule": PERIOD},
        "meter": {"task": "tasks.meter", "schedule": PERIOD},
        "plain": {"task": "tasks.plain", "schedule": PERIOD, "args": ["hello"]},
    }
"""


SLOW = """
    def slowly(event):
        note(event)
        while not os.path.exists("go-on"):
            time.sleep(0.05)
        note(event + " ended")

    @app.task(base=onebeat.WindowTask, safe_to_repeat=True)
    def safe():
        slowly("safe")

    @app.task(base=onebeat.WindowTask, safe_to_repeat=False, window="3650d")
    def meter():
        slowly("meter")

    every = float(os.environ.get("PERIOD", 3650 * 86400))
    app.conf.beat_schedule = {"safe": {"task": "tasks.safe", "schedule": every}}
"""


def test_replicas_whose_clocks_differ_run_each_window_once_and_none_early(project, site):
    shop = project(THREE_KINDS)
    site.activate()
    fast = {"CLOCK_AHEAD": "5"}
    site.worker(env=fast, wait=False), site.beat(env=fast, wait=False), site.replicas(1)
    for event in ("safe", "meter"):
        notes = shop.wait_for(event, 4)
        assert_tiled(notes)
        assert all(note["at"] >= note["end"] for note in notes)
    received = len(shop.wait_for("plain", 4))
    sent = [run.window for run in runs("plain")]
    assert received <= len(sent) == len(set(sent))


def test_a_beat_that_is_told_to_stop_finishes_its_publish(project, site, redis_server):
    shop = project(
        """
        from celery.beat import BeatLazyFunc

        slow = BeatLazyFunc(lambda: note("publishing") or time.sleep(1))
        app.conf.beat_schedule = {"bill": {"task": "elsewhere", "schedule": 2, "args": [slow]}}
        """
    )
    site.activate()
    beat = site.beat()
    shop.wait_for("publishing")
    beat.stop()
    assert {run.outcome for run in runs()} == {"queued"}
    assert redis_server.client.llen("celery") == len(runs())


def test_a_rolling_deploy_with_a_new_schedule_misses_no_window_and_repeats_none(project, site):
    shop = project(THREE_KINDS)
    site.activate()
    site.env["PERIOD"] = "6"
    old = site.replicas(3)
    site.env["PERIOD"] = "9"

    def between_windows():
        """A kill in the middle of a run is a crash, which has tests of its own."""
        window = time.time() // 3 * 3
        ended = [run for run in runs() if run.window == window and run.duration is not None]
        received = len(shop.notes("plain")) == len(runs("plain"))
        return len(ended) == 3 and received and time.time() < window + 2

    shop.wait_for("plain")
    first = shop.wait_for("meter", after=time.time())[0]["end"]
    for worker, beat in old:
        wait_for(between_windows, 60)
        beat.kill(), worker.kill()
        site.replicas(1)
        if (worker, beat) == old[0]:
            new_from = time.time() + 1
        if (worker, beat) == old[1]:
            old_until = time.time() - 2
    last = shop.wait_for("meter", after=time.time() + 1)[0]["end"]
    wait_for(
        lambda: len(shop.notes("plain")) == len(runs("plain")) and runs("plain")[-1].window >= last
    )

    wanted = {
        second
        for second in range(int(first), int(last))
        if (second % 6 == 0 and second < old_until) or (second % 9 == 0 and second > new_from)
    }
    for event in ("safe", "meter"):
        assert_tiled(shop.notes(event))
        assert wanted <= {note["end"] for note in shop.notes(event)}
    sent = [run.window for run in runs("plain")]
    assert wanted <= set(sent) and len(sent) == len(set(sent))
    assert {run.outcome for run in runs("plain")} <= WELL


def test_a_killed_beat_is_not_missed_and_redis_can_restart_under_the_other(
    project, site, redis_server
):
    shop = project(THREE_KINDS)
    [(_, first), (_, second)] = site.replicas(2)
    shop.wait_for("meter")
    first.kill()
    for event in ("safe", "meter", "plain"):
        shop.wait_for(event, 2, after=time.time())

    redis_server.kill()
    in_beat = shop.wait_for("safe", 3, after=time.time() + 1)
    assert {note["pid"] for note in in_beat} == {second.pid}
    assert max(note["at"] for note in shop.notes("meter")) < in_beat[0]["at"]

    redis_server.start()
    back = time.time()
    for event in ("meter", "plain"):
        shop.wait_for(event, 2, after=back)
    wait_for(lambda: shop.notes("safe")[-1]["pid"] != second.pid)
    assert_tiled(shop.notes("meter"))
    assert_tiled(shop.notes("safe"))


def test_a_killed_workers_safe_job_is_retaken_and_its_unsafe_one_is_not(project, site):
    shop = project(SLOW)
    site.activate()
    doomed = site.worker()
    site.beat()
    site.python("import tasks; tasks.meter.delay()")
    shop.wait_for("safe"), shop.wait_for("meter")
    site.worker()
    doomed.kill()
    site.write("go-on", "")
    shop.wait_for("safe ended", timeout=25)
    wait_for(lambda: [run.outcome for run in runs("tasks.safe")] == ["crashed", "succeeded"])
    wait_for(lambda: statuses()["tasks.meter"].state == "crashed")
    assert "skipped" in site.python("import tasks; print(tasks.meter())").stdout
    assert len(shop.notes("meter")) == 1


def test_a_run_that_outlasts_its_lease_and_a_wipe_is_not_overlapped(project, site, redis_server):
    shop = project(SLOW)
    site.worker(), site.beat(env={"PERIOD": "1"})
    shop.wait_for("safe")
    redis_server.wipe()
    holds_for(lambda: len(shop.notes("safe")) == 1, 12, "there being one run")
    site.write("go-on", "")
    assert shop.wait_for("safe", 2)[1]["at"] > shop.notes("safe ended")[0]["at"]


def test_a_backlog_of_messages_is_one_run(project, site, redis_server):
    shop = project(THREE_KINDS)
    beat = site.beat()
    wait_for(lambda: redis_server.client.llen("celery") >= 10)
    beat.stop()
    site.worker(concurrency=1)
    wait_for(lambda: redis_server.client.llen("celery") == 0)
    shop.wait_for("meter")
    assert_tiled(shop.notes("meter"))
    assert shop.notes("meter")[0]["end"] - shop.notes("meter")[0]["start"] >= 3


def test_a_window_task_runs_once_under_two_stock_beats(project, site):
    with_arguments = """
    @app.task(base=onebeat.WindowTask, safe_to_repeat=True)
    def sync(account):
        note(account), time.sleep(0.03)

    app.add_periodic_task(1, sync.s("first")), app.add_periodic_task(1, sync.s(account="second"))
    """
    shop = project(THREE_KINDS + with_arguments)
    site.worker()
    for name in "ab":
        site.beat("-S", "celery.beat:PersistentScheduler", "-s", name)
    shop.wait_for("plain", 10)
    for event in ("meter", "first", "second"):
        assert_tiled(shop.wait_for(event, 3))


def test_a_hung_run_is_ended_at_its_time_limit_and_retaken(project, site):
    shop = project(SLOW.replace("repeat=True", "repeat=True, time_limit=5").replace("0.05", "600"))
    site.activate()
    site.worker(), site.beat()
    shop.wait_for("safe")
    wait_for(lambda: runs()[0].duration is not None)
    site.write("go-on", "")
    shop.wait_for("safe ended")
    assert runs()[0].outcome in ("timed out", "crashed")  # On a busy machine the kill may win.


def test_a_worker_outlasts_an_outage_of_any_length(project, site, tmp_path):
    with RedisServer(tmp_path / "broker") as broker:
        # Celery would give up after this many tries, as by default it does after a hundred.
        shop = project(THREE_KINDS + "\n    app.conf.broker_connection_max_retries = 1", broker.url)
        worker, _ = site.worker(), site.beat()
        site.python("import tasks; tasks.plain.apply_async(['later'], countdown=600)")
        wait_for(lambda: broker.client.exists("unacked"))
        broker.kill()
        holds_for(lambda: worker.alive, 6, "the worker")
        broker.start()
        shop.wait_for("plain", after=time.time())


def test_on_rabbitmq_a_dead_broker_leaves_no_plain_task_in_doubt(project, site, tmp_path):
    (tmp_path / "rabbitmq").mkdir()
    with rabbitmq(tmp_path / "rabbitmq") as broker:
        shop = project(THREE_KINDS.replace('"PERIOD", 1', '"PERIOD", 2'), broker.url)
        site.activate()
        _, beat = site.worker(), site.beat()
        shop.wait_for("plain", after=time.time())
        wait_for(lambda: runs("plain")[-1].outcome == "succeeded")
        broker.kill()
        assert shop.wait_for("safe", 2, after=time.time())[-1]["pid"] == beat.pid
        assert {run.outcome for run in runs("plain")} <= WELL


def test_a_django_project_needs_no_settings_file_and_may_embed_beat(project, site, redis_server):
    shop = project(
        """
        from django.conf import settings

        settings.configure(
            CELERY_BROKER_URL=app.conf.broker_url,
            CELERY_RESULT_BACKEND=app.conf.broker_url,
            CELERY_BEAT_SCHEDULER="onebeat:Scheduler",
            CELERY_TIMEZONE="Europe/Madrid",
            CELERY_ONEBEAT={"database_url": "sqlite:///shop.db", "namespace": "shop"},
            CELERY_BEAT_SCHEDULE={
                "meter": {"task": "tasks.meter", "schedule": timedelta(seconds=1)},
                "dawn": {"task": "tasks.plain", "schedule": solar("sunrise", 40, -3), "args": [0]},
            },
        )
        app = Celery("shop")
        app.config_from_object("django.conf:settings", namespace="CELERY")

        @app.task(base=onebeat.WindowTask, safe_to_repeat=False)
        def meter():
            note("meter")

        @app.task(bind=True)
        def plain(self, word):
            note("plain", word=word, id=self.request.id)

        @app.on_after_finalize.connect
        def add(sender, **_):
            sender.add_periodic_task(1.0, plain.s("hello"))
        """
    )
    site.config.unlink()
    del site.env["ONEBEAT_CONFIG"]
    site.write("celeryconfig.py", "raise AssertionError('Onebeat has no business here')")
    site.worker("-B"), site.worker("-B")
    assert_tiled(shop.wait_for("meter", 3))
    sent = shop.wait_for("plain", 2)[0]
    assert redis_server.client.exists(f"celery-task-meta-{sent['id']}", "shop:job:tasks.meter") == 2
    assert (site.folder / "shop.db").exists()
    assert not list(site.folder.glob("celerybeat-schedule*"))
