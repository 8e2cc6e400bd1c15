"""An accepted alert finds a dispatcher: a worker's, a beat's, or else the caller's own."""

import time

import psutil
import pytest

import alerts
from alerts import Alert
from tests.rig import Answer, RedisServer, wait_for

SENDERS = "select distinct replica from onebeat_deliveries where replica is not null"
APP = """
    import time
    from tasks import app

    @app.task(name="nap")
    def nap(seconds):
        print("napping", flush=True)
        time.sleep(seconds)
"""


def test_the_broker_has_no_part_in_delivery(site, redis_server, receiver, sql, tmp_path):
    with RedisServer(tmp_path / "broker") as broker:
        site.configure(broker_url=broker.url)
        site.worker(env={"ONEBEAT_REPLICA": "the-worker"})
        redis_server.wait_for_dispatchers(1)
        broker.hang()
        site.activate()
        alerts.send("low_credits", subject=1)
        wait_for(lambda: sql(SENDERS) == [("the-worker",)])


def test_with_no_worker_a_beat_sends(site, redis_server, receiver, sql):
    site.beat(env={"ONEBEAT_REPLICA": "the-beat"})
    redis_server.wait_for_dispatchers(1)
    site.activate()
    alerts.send("low_credits", subject=1)
    wait_for(lambda: sql(SENDERS) == [("the-beat",)])


def test_a_p0_does_not_wait_for_a_pool_slot(site, redis_server, receiver, sql):
    site.write("project.py", APP)
    worker = site.worker(app="project", concurrency=1, env={"ONEBEAT_REPLICA": "the-worker"})
    site.python("from project import nap; nap.delay(600)")
    worker.wait_for_text("napping")
    redis_server.wait_for_dispatchers(1)
    site.activate()
    alerts.send("database_down", severity="P0")
    wait_for(lambda: sql(SENDERS) == [("the-worker",)])


def test_a_wake_up_is_enough_with_no_poll(site, redis_server, receiver):
    patch = "from alerts.delivery import dispatcher; dispatcher._POLL = 600"
    site.write("slowed.py", f"{patch}; from tasks import app")
    site.worker(app="slowed")
    redis_server.wait_for_dispatchers(1)
    site.activate()
    for count in range(1, 30):
        alerts.send("a", count)
    receiver.wait_for_alerts(29, timeout=5)


@pytest.mark.parametrize("difference", ["ledger", "channel"])
def test_a_caller_leaves_nothing_to_replicas_that_cannot_deliver_it(
    site, redis_server, receiver, difference
):
    site.replicas(1)
    redis_server.wait_for_dispatchers(2)
    if difference == "ledger":
        site.configure(database_url="sqlite:///stray.db")
    else:
        site.configure(
            f'[channels.new]\ntype = "webhook"\nurl = "{receiver.url}"', webhook_url=None
        )
    done = site.python('import alerts; alerts.send("low_credits", subject=1)')
    assert len(receiver.alerts()) == 1
    assert ("uses another ledger" in done.stderr) == (difference == "ledger")


def test_a_frozen_worker_does_not_keep_what_it_was_woken_for(site, redis_server, receiver):
    worker = site.worker()
    redis_server.wait_for_dispatchers(1)
    site.activate()
    worker.pause()
    alerts.send("low_credits", subject=1)
    receiver.wait_for_alerts(1)


def test_the_children_of_a_killed_worker_do_not_pass_for_it(site, redis_server, receiver):
    site.write("project.py", APP)
    worker = site.worker("--max-tasks-per-child=1", app="project", concurrency=1)
    redis_server.wait_for_dispatchers(1)
    site.python("from project import nap; nap.delay(0).get(30); nap.delay(600)")
    wait_for(lambda: worker.output().count("napping") == 2, what="a child forked after the start")
    [address] = redis_server.dispatchers()
    psutil.Process(worker.pid).kill()
    wait_for(lambda: redis_server.client.pubsub_numsub(address) == [(address, 0)])
    site.python('import alerts; alerts.send("next")')
    assert len(receiver.alerts()) == 1


def test_with_no_beat_a_worker_delivers_what_a_caller_left(site, receiver):
    receiver.answer = Answer(500)
    doomed = site.spawn_python('import alerts, time; alerts.send("a"); time.sleep(60)')
    wait_for(lambda: receiver.requests)
    doomed.kill()
    receiver.answer = Answer()
    site.worker()
    receiver.wait_for_alerts(1, "a", timeout=40)


def test_a_burst_to_a_slow_channel_is_shared_among_workers(site, redis_server, receiver, sql):
    for name in "ab":
        site.worker(concurrency=1, env={"ONEBEAT_REPLICA": name}, wait=False)
    redis_server.wait_for_dispatchers(2)
    site.activate()
    receiver.answer = Answer(delay=0.5)
    alerts.send_many(Alert("job_stuck", n) for n in range(500))
    wait_for(lambda: sorted(sql(SENDERS)) == [("a",), ("b",)], what="both workers")


def test_one_replica_keeps_up_with_a_stream_and_the_others_leave_it(site, redis_server, sql):
    # On a busy machine, an alert may wait long enough for another replica to help.
    patch = "from alerts.delivery import dispatcher; dispatcher._HEAD_START = 60"
    site.write("patient.py", f"{patch}; from tasks import app")
    for name in "abc":
        site.beat(app="patient", env={"ONEBEAT_REPLICA": name}, wait=False)
    redis_server.wait_for_dispatchers(3)
    site.activate()
    time.sleep(1)  # A dispatcher that has just started takes whatever it finds.
    for number in range(200):
        alerts.send("a", number)
        time.sleep(0.01)
    wait_for(lambda: not sql("select 1 from onebeat_deliveries where state = 'pending'"))
    assert len(sql(SENDERS)) == 1
