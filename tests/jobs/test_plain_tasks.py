"""Unchanged Celery tasks, on real beats and workers: each due time starts once, and is watched."""

import os
import signal
import time

import pytest

from tests.jobs.project import ONCE, outcomes, runs, statuses, wait_for_a_claiming_worker
from tests.rig import holds_for, wait_for
from tests.topologies.rabbitmq import rabbitmq

MEANINGS = f"""{ONCE}
    from celery.exceptions import Ignore, Reject
    app.conf.result_backend = os.environ["RESULTS"]
    app.conf.task_routes = {{"tasks.routed": {{"queue": "other"}}}}

    @app.task(bind=True)
    def works(self, word="works"):
        note(word, id=self.request.id, name=self.request.get("periodic_task_name"))
        return word + "!"

    @app.task
    def routed():
        note("routed")

    @app.task(bind=True, autoretry_for=[OSError], max_retries=2, default_retry_delay=0)
    def flaky(self, failures):
        note(f"flaky {{failures}}")
        if self.request.retries < failures:
            raise OSError("the disk is full")

    @app.task(bind=True, base=onebeat.WindowTask, safe_to_repeat=False, autoretry_for=[OSError],
              default_retry_delay=0)
    def meter(self):
        note("meter")
        if not self.request.retries:
            raise OSError("the disk is full")
        return "billed"

    @app.task
    def fails():
        raise ValueError("no luck")

    @app.task
    def errback(request, error, traceback):
        note("errback")

    @app.task
    def ignores():
        raise Ignore

    @app.task(acks_late=True)
    def requeues():
        note("requeues")
        if not os.path.exists("requeued"):
            open("requeued", "w").close()
            raise Reject("not yet", requeue=True)

    @app.task
    def gathers(results):
        note("gathers", results=results)

    once("works", link=works.s(), chain=[works.si("chained")])
    once("routed"), once("ignores"), once("requeues"), once("fails", link_error=errback.s())
    once("flaky", "recovers", [2]), once("flaky", "gives up", [3])
    once("meter", link=works.si("meter's link"))
    from celery import chord
    app.add_periodic_task(DECADE, chord([works.s("a"), works.s("b")], gathers.s()), name="chord")
"""


def check_meanings(shop, site, results, pool):
    site.env["RESULTS"] = results.url
    site.activate()
    site.worker("-P", pool, "-Q", "celery,other")
    wait_for_a_claiming_worker()
    site.beat(wait=False), site.beat()
    expected = {
        **{job: ["succeeded"] for job in ("works", "routed", "ignores", "recovers", "tasks.meter")},
        "fails": ["failed"],
        "gives up": ["failed"],
        "requeues": ["failed", "succeeded"],
    }
    wait_for(lambda: {job: outcomes(job) for job in expected} == expected, 40)
    starts = {
        **dict.fromkeys(["works", "works!", "chained", "routed", "errback", "meter's link"], 1),
        "flaky 2": 3,
        "flaky 3": 3,
        "meter": 2,
        "requeues": 2,
        "gathers": 1,
    }
    wait_for(lambda: {event: len(shop.notes(event)) for event in starts} == starts)
    assert len({(note["start"], note["end"]) for note in shop.notes("meter")}) == 1
    [run], [note] = runs("works"), shop.notes("works")
    assert (run.id, note["name"]) == (note["id"], "works")
    assert run.worker.startswith("worker-0@") and run.duration >= 0
    wait_for(lambda: "works!" in str(results.client.get(f"celery-task-meta-{run.id}")))
    [gave_up] = runs("gives up")
    assert (gave_up.retries, gave_up.error) == (2, "OSError: the disk is full")
    assert "in flaky" in gave_up.traceback
    assert (statuses()["gives up"].state, statuses()["recovers"].state) == ("failing", "ok")


@pytest.mark.parametrize("pool", ["prefork", "threads", "gevent", "solo"])
def test_retries_links_routes_and_results_mean_what_they_do_in_celery(
    project, site, redis_server, pool
):
    check_meanings(project(MEANINGS), site, redis_server, pool)


def test_they_mean_the_same_on_rabbitmq_and_postgresql(
    project, site, redis_server, postgres_url, tmp_path
):
    site.configure(database_url=postgres_url)
    (tmp_path / "rabbitmq").mkdir()
    with rabbitmq(tmp_path / "rabbitmq") as broker:
        check_meanings(project(MEANINGS, broker.url), site, redis_server, "prefork")


BILL = f"""{ONCE}
    @app.task
    def bill(_=None):
        note("bill")
"""


def test_a_run_whose_message_is_lost_with_redis_still_runs_once(project, site, redis_server):
    shop = project(BILL + "    once('bill')")
    site.activate()
    worker = site.worker()
    wait_for_a_claiming_worker()
    worker.stop()
    site.beat()
    wait_for(lambda: redis_server.client.llen("celery"))
    assert (statuses()["bill"].state, statuses()["bill"].last_success) == ("queued", None)
    holds_for(lambda: redis_server.client.llen("celery") == 1, 4, "there being one message")
    redis_server.kill(), redis_server.start()
    message = wait_for(lambda: redis_server.client.lindex("celery", 0))
    redis_server.client.lpush("celery", message, message)  # As the broker's redeliveries.
    worker = site.worker()
    wait_for(lambda: worker.output().count("skipped") >= 2 and outcomes("bill") == ["succeeded"])
    assert len(shop.notes("bill")) == 1


@pytest.mark.parametrize("moment", ["before_task_publish", "after_task_publish"])
def test_a_beat_killed_while_publishing_loses_nothing(project, site, moment):
    shop = project(f"""{BILL}
    from celery import signals
    from kombu import Producer
    once("bill")
    if os.environ.get("DOOMED"):
        Producer.supports_batch_publish = False  # So that the message has left at the second.
        signals.{moment}.connect(lambda **_: os._exit(1), weak=False)
    """)
    site.activate()
    site.worker()
    wait_for_a_claiming_worker()
    site.beat(env={"DOOMED": "1"}, wait=False).wait(40)
    site.beat()
    wait_for(lambda: outcomes("bill") == ["succeeded"])
    assert len(shop.notes("bill")) == 1


SLOW = f"""{ONCE}
    app.conf.broker_transport_options = {{"visibility_timeout": 1}}

    def slowly(event):
        note(event)
        while not os.path.exists("go-on"):
            time.sleep(0.05)

    @app.task(acks_late=True)
    def late():
        slowly("late")

    @app.task
    def early():
        slowly("early")

    once("late"), once("early")
"""


def test_acks_late_runs_again_after_its_worker_dies_and_never_beside_it(project, site):
    shop = project(SLOW)
    site.activate()
    doomed = site.worker(concurrency=3)
    wait_for_a_claiming_worker()
    site.beat()
    shop.wait_for("late"), shop.wait_for("early")
    time.sleep(1.5)
    other = site.worker()  # As it starts, it has Redis deliver what is past its visibility timeout.
    wait_for(lambda: "skipped: another run is in progress" in doomed.output() + other.output())
    assert len(shop.notes("late")) == 1
    doomed.kill()
    site.write("go-on", "")
    wait_for(lambda: outcomes("late") == ["crashed", "succeeded"], 40)
    wait_for(lambda: outcomes("early") == ["crashed"])
    assert (len(shop.notes("late")), len(shop.notes("early"))) == (2, 1)


@pytest.mark.parametrize("pool", ["prefork", "gevent"])
def test_time_limits_expiry_and_a_dead_pool_process_are_recorded(project, site, pool):
    shop = project(f"""{ONCE}
    @app.task
    def hangs(word):
        note(word), time.sleep(600)

    once("hangs", "hard", ["hard"], time_limit=1)
    app.add_periodic_task(2, hangs.s("stale").set(countdown=2, expires=1), name="stale")
    if {pool == "prefork"}:
        once("hangs", "soft", ["soft"], soft_time_limit=1), once("hangs", "killed", ["killed"])
    """)
    site.activate()
    site.worker("-P", pool, concurrency=3)
    wait_for_a_claiming_worker()
    site.beat()
    wait_for(lambda: outcomes("hard") == ["timed out"] and "expired" in outcomes("stale"))
    assert shop.notes("stale") == []
    if pool == "prefork":
        os.kill(shop.wait_for("killed")[0]["pid"], signal.SIGKILL)
        wait_for(lambda: outcomes("soft") == ["timed out"] and outcomes("killed") == ["crashed"])


def test_a_later_due_time_that_starts_first_does_not_drop_the_earlier(project, site, redis_server):
    shop = project(BILL + "    app.add_periodic_task(1, bill.s(), name='bill')")
    site.activate()
    worker = site.worker()
    wait_for_a_claiming_worker()
    worker.stop()
    beat = site.beat()
    wait_for(lambda: redis_server.client.llen("celery") >= 3)
    beat.stop()
    messages = redis_server.client.lrange("celery", 0, -1)
    redis_server.client.delete("celery")
    redis_server.client.lpush("celery", *messages)  # The newest is now first in line.
    site.worker(concurrency=1)
    wait_for(lambda: outcomes("bill") == ["succeeded"] * len(messages))
    dues = [note["end"] for note in shop.notes("bill")]
    assert dues == sorted(set(dues), reverse=True)


def test_a_run_stays_owed_while_the_ledger_is_down(project, site, postgres_proxy, redis_server):
    site.configure(database_url=postgres_proxy.url)
    shop = project(BILL + "    once('bill')")
    site.activate()
    worker = site.worker()
    wait_for_a_claiming_worker()
    worker.signal(signal.SIGSTOP)
    time.sleep(1.5)  # Its last request for a message ends.
    site.beat()
    wait_for(lambda: redis_server.client.llen("celery"))
    postgres_proxy.cut()
    worker.signal(signal.SIGCONT)
    worker.wait_for_text("skipped: The ledger is unavailable")
    assert shop.notes("bill") == []
    postgres_proxy.resume()
    assert len(shop.wait_for("bill")) == 1


def test_a_worker_that_claims_nothing_gets_one_message_and_no_success_is_claimed(project, site):
    shop = project(BILL.replace("onebeat.install(app)", "") + "    once('bill')")
    site.activate()
    site.worker(), site.beat(wait=False), site.beat()
    wait_for(lambda: outcomes("bill") == ["sent"])
    assert (statuses()["bill"].state, statuses()["bill"].last_success) == ("sent", None)
    assert len(shop.notes("bill")) == 1


def test_a_worker_survives_an_acks_late_run_that_ends_while_redis_is_down(
    project, site, redis_server, postgres_url
):
    site.configure(database_url=postgres_url)
    shop = project(SLOW.replace(', once("early")', ""))
    site.activate()
    worker = site.worker()
    wait_for_a_claiming_worker()
    site.beat()
    shop.wait_for("late")
    redis_server.kill()
    worker.wait_for_text("Cannot connect")
    site.write("go-on", "")
    wait_for(lambda: outcomes("late") == ["succeeded"])
    redis_server.start()
    site.python("import tasks; tasks.early.delay()")
    shop.wait_for("early")
    assert worker.alive and len(shop.notes("late")) == 1
