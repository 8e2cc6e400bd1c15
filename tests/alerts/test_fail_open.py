"""When Redis raises or hangs, the alert is sent anyway and the caller is not kept."""

import json

import pytest

import alerts
from alerts import Alert
from alerts.alert import identify
from alerts.delivery import standby
from alerts.memory import Memory
from onebeat import runtime
from tests.rig import SLACK, RedisServer, wait_for


def break_redis(redis_server, fault):
    redis_server.kill() if fault == "dead" else redis_server.hang()


@pytest.mark.parametrize("fault", ["dead", "hung"])
def test_with_redis_broken_and_nothing_else_alive_the_caller_sends(
    site, redis_server, receiver, fault
):
    break_redis(redis_server, fault)
    done = site.python("""
        import alerts, json, time
        began = time.time()
        first = alerts.send("low_credits", subject=0).status
        returned = time.time()
        rest = [alerts.send("low_credits", subject=n % 11).status for n in range(1, 12)]
        print(json.dumps([began, returned, time.time(), first, rest]))
    """)
    began, returned, ended, first, rest = json.loads(done.stdout)
    assert [first, *rest] == ["accepted"] * 11 + ["duplicate"]
    assert len(receiver.alerts()) == 11, "the process waits for its deliveries before it exits"
    assert returned - began < 2.5 + SLACK
    assert receiver.requests[0].time - began < 3 + SLACK
    assert ended - returned < 1.5 + SLACK, "eleven waits for Redis would take 16 s"


@pytest.mark.parametrize("fault", ["dead", "hung"])
def test_dispatch_sends_when_only_the_claims_redis_fails(
    site, redis_server, receiver, tmp_path, fault, request
):
    with RedisServer(tmp_path / "broker") as broker:
        site.configure(broker_url=broker.url)
        request.getfixturevalue("celery_worker_cluster")
        break_redis(redis_server, fault)
        done = site.python("""
            import time
            from tasks import app
            app.send_task("alerts.dispatch", kwargs={"kind": "low_credits", "subject": 7})
            print(time.time())
        """)
        assert receiver.wait_for_alerts(1)[0]["subject"] == "7"
        assert receiver.requests[0].time - float(done.stdout) < 3 + SLACK


def test_a_full_redis_fails_open(site, redis_server, receiver):
    site.activate()
    redis_server.client.config_set("maxmemory", 1)
    assert alerts.send("low_credits", subject=1).status == "accepted"
    receiver.wait_for_alerts(1)


def test_with_redis_down_another_process_sends_again_but_not_the_same_one(
    any_site, redis_server, sql
):
    any_site.activate()
    assert alerts.send("low_credits", subject=1).status == "accepted"
    redis_server.kill()
    assert alerts.send("low_credits", subject=1).status == "duplicate"
    runtime.reset()
    assert alerts.admit([Alert("low_credits", 1)], standing=True)[0].status == "duplicate"
    assert alerts.send("low_credits", subject=1).status == "accepted"
    assert sql("select reason from onebeat_alerts order by id") == [("first",), ("redis_down",)]


def test_memory_yields_to_a_resolve_made_elsewhere(site, redis_server):
    site.activate()
    redis_server.kill()
    alerts.send("service_down", subject="api")
    site.python('import alerts; alerts.resolve("service_down", subject="api")')
    assert alerts.send("service_down", subject="api").status == "accepted"


def test_a_24_hour_key_survives_600_alerts_20_minutes_later():
    memory, daily = Memory(), identify(Alert("low_credits", 42, window="24h"), {})
    early, *later = (identify(Alert("other", n), {}) for n in range(601))
    memory.remember(daily, "daily", now=1000)
    memory.remember(early, "early", now=1000)
    for raised in later:
        memory.remember(raised, "later", now=1000 + 1200)

    assert memory.holder(daily, now=1000 + 1201) == "daily"
    assert memory.holder(early, now=1000 + 1201) is None
    assert memory.holder(daily, now=1000 + 86400) is None


def test_with_the_broker_alone_down_the_caller_sends(site, receiver, tmp_path):
    with RedisServer(tmp_path / "broker") as broker:
        site.configure(broker_url=broker.url)
        site.worker()
        broker.hang()
        site.python('import alerts; alerts.send("low_credits", subject=1)')
        assert len(receiver.alerts()) == 1


def test_with_no_worker_the_sweep_sends(site, redis_server, receiver, sql):
    site.beat(env={"ONEBEAT_REPLICA": "the-beat"})
    wait_for(lambda: redis_server.client.pubsub_channels("onebeat:alive:sweep:*"))
    site.activate()
    alerts.send("low_credits", subject=1)
    senders = "select replica from onebeat_deliveries where key like '%low_credits%'"
    wait_for(lambda: sql(senders) == [("the-beat",)], what="the sweep's delivery")


@pytest.mark.parametrize("difference", ["ledger", "channel"])
def test_a_caller_leaves_nothing_to_replicas_that_cannot_deliver_it(
    site, redis_server, receiver, difference
):
    site.replicas(1)
    wait_for(lambda: len(redis_server.client.pubsub_channels("onebeat:alive:*")) == 2)
    if difference == "ledger":
        site.configure(database_url="sqlite:///stray.db")
    else:
        site.configure(
            f'[channels.new]\ntype = "webhook"\nurl = "{receiver.url}"', webhook_url=None
        )
    done = site.python('import alerts; alerts.send("low_credits", subject=1)')
    assert len(receiver.alerts()) == 1
    assert ("uses another ledger" in done.stderr) == (difference == "ledger")


def test_a_killed_replica_leaves_no_sign_of_life(site, redis_server, receiver):
    ((worker, beat),) = site.replicas(1)
    site.activate()
    alerts.send("first")
    receiver.wait_for_alerts(1)
    worker.kill()
    beat.kill()
    wait_for(lambda: not redis_server.client.pubsub_channels("onebeat:alive:*"))
    redis_server.client.set(standby.signs(runtime.current()).awake, 1)  # As if killed at work.
    alerts.send("next")
    receiver.wait_for_alerts(1, "next")
