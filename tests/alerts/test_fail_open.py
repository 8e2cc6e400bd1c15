"""When Redis raises or hangs, the alert is sent anyway and the caller is not kept."""

import json

import pytest

import alerts
from alerts import Alert
from alerts.memory import Memory
from alerts.policy import Window
from onebeat import runtime
from tests.rig import SLACK, RedisServer

TIGHT_SLACK = 1.5


def break_redis(redis_server, fault):
    redis_server.kill() if fault == "dead" else redis_server.hang()


@pytest.mark.parametrize("fault", ["dead", "hung"])
def test_with_redis_broken_and_nothing_else_alive_the_caller_sends(
    site, redis_server, receiver, fault
):
    break_redis(redis_server, fault)
    done = site.python("""
        import alerts, alerts.outbox, json, time
        from onebeat import runtime
        # A busy machine may take seconds over imports, and that is not the wait for Redis.
        runtime.current().ledger.migrate(60)
        runtime.current().part(alerts.pipeline.Pipeline)
        runtime.current().part(alerts.outbox.Outbox)
        began = time.time()
        first = alerts.send("low_credits", subject=0).status
        returned = time.time()
        rest = [alerts.send("low_credits", subject=n % 11).status for n in range(1, 12)]
        print(json.dumps([began, returned, time.time(), first, rest]))
    """)
    began, returned, ended, first, rest = json.loads(done.stdout)
    assert [first, *rest] == ["accepted"] * 11 + ["duplicate"]
    assert len(receiver.alerts()) == 11, "the process waits for its deliveries before it exits"
    assert returned - began < 1.5 + TIGHT_SLACK
    assert receiver.requests[0].time - began < 1.5 + TIGHT_SLACK
    assert ended - returned < TIGHT_SLACK, "Redis is waited for only once"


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


def test_with_redis_down_a_window_gets_one_extra_copy_from_another_process(
    any_site, redis_server, sql
):
    any_site.activate()
    assert alerts.send("low_credits", subject=1).status == "accepted"
    redis_server.kill()
    assert alerts.send("low_credits", subject=1).status == "duplicate"
    runtime.reset()
    assert alerts.admit([Alert("low_credits", 1)], standing=True)[0].status == "duplicate"
    assert alerts.send("low_credits", subject=1).status == "accepted"
    runtime.reset()
    assert alerts.send("low_credits", subject=1).status == "duplicate"
    assert sql("select reason from onebeat_alerts order by id") == [("first",), ("redis_down",)]


def test_with_redis_down_eight_processes_send_one_extra_copy(any_site, redis_server, receiver):
    send = 'import alerts; print(alerts.send("low_credits", subject=1).status)'
    any_site.python(send)
    redis_server.kill()
    callers = [any_site.spawn_python(send) for _ in range(8)]
    for caller in callers:
        caller.wait(90)
    statuses = [caller.output().split()[-1] for caller in callers]
    assert sorted(statuses) == ["accepted"] + ["duplicate"] * 7
    assert len(receiver.alerts()) == 2


def test_memory_yields_to_a_resolve_made_elsewhere(site, redis_server):
    site.activate()
    redis_server.kill()
    alerts.send("service_down", subject="api")
    site.python('import alerts; alerts.resolve("service_down", subject="api")')
    assert alerts.send("service_down", subject="api").status == "accepted"


def test_a_24_hour_key_survives_600_alerts_20_minutes_later():
    def window(key, now, length=900):
        return Window(key, 1, "an id", now + length, now, True, None, None)

    memory = Memory()
    memory.remember([window("daily", 1000, 86400), window("early", 1000)], now=1000)
    memory.remember([window(str(n), 2200) for n in range(600)], now=1000 + 1200)

    assert memory.holding("daily", 1, now=1000 + 1201)
    assert not memory.holding("early", 1, now=1000 + 1201)
    assert not memory.holding("daily", 1, now=1000 + 86400)
