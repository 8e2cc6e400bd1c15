"""When a store raises or hangs, the alert is sent anyway and the caller is not kept."""

import json
import logging
import sqlite3
import time

import pytest

import alerts
from alerts import Alert
from alerts.alert import identify
from alerts.delivery import standby
from alerts.memory import Memory
from onebeat import runtime
from tests.rig import Answer, RedisServer, holds_for, wait_for

SLACK = 8  # Seconds added to each promised deadline, for a busy machine.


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
    site, redis_server, receiver, tmp_path, fault
):
    with RedisServer(tmp_path / "broker") as broker:
        site.configure(broker_url=broker.url)
        site.worker()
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


@pytest.fixture
def cut_site(site, postgres_proxy):
    """A site whose ledger is behind a proxy, and has been reached once."""
    site.configure(database_url=postgres_proxy.url)
    site.activate()
    runtime.current().ledger.migrate()
    return site


@pytest.mark.parametrize("fault", ["cut", "hang"])
def test_with_the_ledger_down_redis_deduplicates(
    cut_site, postgres_proxy, receiver, sql, states, fault
):
    getattr(postgres_proxy, fault)()
    began = time.monotonic()
    first = alerts.send("low_credits", subject=1)
    assert time.monotonic() - began < 2.5 + SLACK
    wait_for(lambda: alerts.send("low_credits", subject=1).status == "duplicate")
    other = cut_site.python('import alerts; print(alerts.send("low_credits", subject=1).status)')
    assert other.stdout == "duplicate\n"

    postgres_proxy.resume()
    wait_for(lambda: runtime.current().ledger.up and states() == ["delivered"], what="the record")
    assert sql("select id, reason from onebeat_alerts") == [(first.id, "ledger_down")]
    assert len(receiver.requests) == 1


def test_a_locked_sqlite_ledger_fails_open(site, database_url, receiver):
    site.activate()
    runtime.current().ledger.migrate()
    holder = sqlite3.connect(database_url.removeprefix("sqlite:///"), isolation_level=None)
    holder.execute("BEGIN IMMEDIATE")
    alerts.send("low_credits", subject=1)
    receiver.wait_for_alerts(1)
    holder.close()


def test_without_the_ledger_no_repeat_is_dropped_until_a_channel_has_the_alert(
    cut_site, postgres_proxy, receiver
):
    postgres_proxy.cut()
    receiver.answer = Answer(500)
    doomed = cut_site.spawn_python('import alerts; print(alerts.send("low_credits", subject=1))')
    wait_for(lambda: "failed" in doomed.output())
    assert alerts.send("low_credits", subject=1).status == "failed"

    doomed.kill()
    receiver.answer = Answer()
    receiver.wait_for_alerts(1, timeout=12 + 15)


def test_what_a_caller_did_without_the_ledger_is_finished_by_the_sweep(
    cut_site, postgres_proxy, receiver, second
):
    postgres_proxy.cut()
    second.answer = Answer(500)
    caller = cut_site.spawn_python("""
        import alerts, time
        while alerts.send("service_down", subject="api").status == "failed":
            time.sleep(0.1)
        print("resolve:", alerts.resolve("service_down", subject="api").status)
    """)
    wait_for(lambda: "resolve: accepted" in caller.output())
    caller.kill()

    second.answer = Answer()
    postgres_proxy.resume()
    cut_site.beat()
    for channel in (receiver, second):
        channel.wait_for_alerts(1, type="alert.resolved", timeout=40)
        assert len(channel.alerts()) == 1


def test_a_repeat_that_finds_the_ledger_back_yields_to_a_send_in_flight(
    cut_site, postgres_proxy, receiver, states
):
    postgres_proxy.cut()
    receiver.script(Answer(hang=True))
    first = cut_site.spawn_python('import alerts, time; alerts.send("a", 1); time.sleep(60)')
    wait_for(lambda: receiver.requests)
    first.pause()
    postgres_proxy.resume()
    assert alerts.send("a", 1)[:2] == ("duplicate", receiver.requests[0].headers["webhook-id"])

    receiver.release()
    first.resume()
    wait_for(lambda: states() == ["delivered"])
    assert len(receiver.requests) == 1


def test_an_alert_that_returns_while_its_resolve_waits_for_the_ledger_is_sent(
    cut_site, postgres_proxy, redis_server, receiver, sql, states
):
    alerts.send("service_down", subject="api")
    wait_for(lambda: states() == ["delivered"])
    postgres_proxy.cut()
    assert alerts.resolve("service_down", subject="api").status == "accepted"
    alerts.send("service_down", subject="api")
    receiver.wait_for_alerts(2)

    postgres_proxy.resume()
    cut_site.beat()
    wait_for(lambda: not redis_server.client.keys("onebeat:spool:*"), what="the sweep")
    assert sql("select count(*) from onebeat_alerts where is_resolve") == [(0,)]
    assert alerts.resolve("service_down", subject="api").status == "accepted"


def test_a_delivery_that_the_ledger_missed_is_not_repeated(
    cut_site, postgres_proxy, redis_server, receiver, sql, states
):
    receiver.script(Answer(hang=True))
    sender = cut_site.spawn_python('import alerts, time; alerts.send("a"); time.sleep(60)')
    wait_for(lambda: receiver.requests)
    postgres_proxy.cut()
    receiver.release()
    wait_for(lambda: redis_server.client.exists("onebeat:receipts"))
    sender.kill()

    postgres_proxy.resume()
    cut_site.beat()
    wait_for(lambda: states()[0] == "delivered", what="the sweep to take the lapsed lease")
    assert len(receiver.alerts()) == 1


def test_with_both_down_the_caller_sends_once(cut_site, postgres_proxy, redis_server, receiver):
    postgres_proxy.cut()
    redis_server.kill()
    alerts.send("low_credits", subject=1)
    wait_for(lambda: alerts.send("low_credits", subject=1).status == "duplicate")
    holds_for(lambda: len(receiver.requests) == 1, 0.3, "one delivery")


def test_with_everything_down_the_whole_alert_is_logged(
    cut_site, postgres_proxy, redis_server, receiver, caplog
):
    postgres_proxy.cut()
    redis_server.kill()
    receiver.stop()
    with caplog.at_level(logging.ERROR):
        outcome = alerts.send("low_credits", 1, "3 left", body="the body", labels={"team": "pay"})
    assert outcome.status == "failed"
    assert all(part in caplog.text for part in ("low_credits", "3 left", "the body", "pay"))

    receiver.start()
    assert receiver.wait_for_alerts(1)[0]["id"] == outcome.id
