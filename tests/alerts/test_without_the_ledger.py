"""When the ledger raises or hangs, the alert is sent anyway, and recorded later."""

import logging
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import alerts
from alerts import policy
from onebeat import runtime
from onebeat.claims import Claims, Hold
from tests.alerts.stories import FORWARD, story
from tests.rig import SLACK, Answer, holds_for, wait_for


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


def test_a_claim_that_lapses_while_the_ledger_hangs_still_holds_repeats(
    cut_site, postgres_proxy, monkeypatch
):
    monkeypatch.setattr(policy, "CLAIM_LEASE", 1)
    postgres_proxy.hang()
    assert [alerts.send("low_credits", 1).status for _ in range(2)] == ["accepted", "duplicate"]


def test_a_locked_sqlite_ledger_fails_open(site, database_url, receiver):
    site.activate()
    runtime.current().ledger.migrate()
    holder = sqlite3.connect(database_url.removeprefix("sqlite:///"), isolation_level=None)
    holder.execute("BEGIN IMMEDIATE")
    alerts.send("low_credits", subject=1)
    receiver.wait_for_alerts(1)
    holder.close()


def machine(site, name):
    """The environment of a process that shares no fallback store with this one."""
    return {"ONEBEAT_FALLBACK_DIR": str(site.folder / name)}


def test_what_a_killed_caller_accepted_is_delivered_by_its_machine(
    cut_site, postgres_proxy, redis_server, receiver
):
    postgres_proxy.cut()
    receiver.answer = Answer(500)
    doomed = cut_site.spawn_python('import alerts; print(alerts.send("low_credits", subject=1))')
    wait_for(lambda: "accepted" in doomed.output())
    assert alerts.send("low_credits", subject=1).status == "duplicate"

    doomed.kill()
    redis_server.wipe()
    receiver.answer = Answer()
    cut_site.worker()
    receiver.wait_for_alerts(1)


def test_the_channel_does_not_end_on_firing(cut_site, postgres_proxy, receiver, states):
    postgres_proxy.cut()
    receiver.script(500)
    alerts.send("service_down", "api")
    assert alerts.resolve("service_down", "api").status == "accepted"
    wait_for(lambda: story(receiver) == ["firing", "resolved"])
    postgres_proxy.resume()
    wait_for(lambda: runtime.current().ledger.up and states() == ["delivered"] * 2)
    holds_for(lambda: len(story(receiver)) == 2, 1, "nothing to be sent again")


@pytest.mark.parametrize("resolver", ["this machine", "another, with Redis wiped"])
def test_alerts_that_are_resolved_just_as_the_ledger_returns_all_resolve(
    cut_site, postgres_proxy, redis_server, receiver, resolver
):
    postgres_proxy.cut()
    elsewhere = {} if resolver == "this machine" else machine(cut_site, "other")
    raise_all = 'import alerts; alerts.send_many(alerts.Alert("down", n) for n in range(50))'
    cut_site.python(raise_all, env=elsewhere)
    redis_server.wipe()
    postgres_proxy.resume()
    wait_for(lambda: runtime.current().ledger.up)
    for subject in range(50):
        alerts.resolve("down", subject)
    cut_site.worker(env=elsewhere)
    wait_for(lambda: all(story(receiver, str(n)) == ["firing", "resolved"] for n in range(50)))


def test_without_the_ledger_a_chat_is_paced_and_digested(cut_site, postgres_proxy, receiver):
    cut_site.configure(f'[channels.chat]\ntype = "slack"\nurl = "{receiver.url}"', webhook_url=None)
    postgres_proxy.cut()
    began = time.time()
    assert {alerts.send("low_credits", n).status for n in range(200)} == {"accepted"}
    postgres_proxy.resume()
    done = "select count(*) from onebeat_deliveries where state in ('delivered', 'digested')"
    ledger = runtime.current().ledger
    wait_for(lambda: ledger.up and ledger.read(lambda db: db.exec_driver_sql(done).scalar()) == 200)
    assert len(receiver.requests) <= time.time() - began + 2
    assert any(b"digest" in request.body for request in receiver.requests)


def test_a_resolve_that_waited_does_not_follow_the_alerts_return(
    cut_site, postgres_proxy, receiver, sql, states
):
    alerts.send("service_down", "api")
    wait_for(lambda: states() == ["delivered"])
    receiver.script(Answer(429, {"Retry-After": "600"}))
    alerts.resolve("service_down", "api")
    wait_for(lambda: sql("select 1 from onebeat_turns"))
    postgres_proxy.cut()
    alerts.send("service_down", "api")
    receiver.wait_for_alerts(2)
    postgres_proxy.resume()
    wait_for(
        lambda: runtime.current().ledger.up and states() == ["delivered", "cancelled", "delivered"]
    )
    assert alerts.resolve("service_down", "api").status == "accepted"


def test_an_alert_that_a_vanished_machine_sent_outlasts_an_older_resolve(
    cut_site, postgres_proxy, redis_server, receiver, sql
):
    receiver.script(Answer(429, {"Retry-After": "600"}))
    alerts.send("service_down", "api"), alerts.resolve("service_down", "api")
    wait_for(lambda: sql("select 1 from onebeat_turns"))
    cut_off = {"ONEBEAT_DATABASE_URL": "postgresql://me@127.0.0.1:1/ledger"}
    again = 'import alerts; alerts.send("service_down", "api")'
    cut_site.python(again, env=cut_off | machine(cut_site, "vanishing"))

    sql("update onebeat_turns set retry_at = 0, next_at = 0")
    sql("update onebeat_deliveries set due_at = 0")
    cut_site.worker()
    wait_for(lambda: story(receiver)[-2:] == ["resolved", "firing"])
    wait_for(lambda: not sql("select 1 from onebeat_deliveries where state = 'pending'"))
    assert story(receiver)[-1] == "firing"


@pytest.mark.parametrize(("resolved", "status"), [(False, "duplicate"), (True, "accepted")])
def test_a_milder_alert_from_an_outage_ends_no_window_that_a_resolve_has_not(
    cut_site, postgres_proxy, redis_server, states, resolved, status
):
    alerts.send("service_down", "api", severity="P1")
    wait_for(lambda: states() == ["delivered"])
    postgres_proxy.cut()
    redis_server.client.flushall()
    if resolved:
        alerts.resolve("service_down", "api")
    assert alerts.send("service_down", "api", severity="P2").status == "accepted"

    postgres_proxy.resume()
    wait_for(lambda: runtime.current().ledger.up and states().count("delivered") >= 2)
    assert alerts.send("service_down", "api", severity="P1").status == status


@pytest.mark.parametrize("role", ["beat", "worker"])
def test_what_a_vanished_machine_accepted_is_finished_by_a_replica(
    cut_site, postgres_proxy, receiver, second, role
):
    postgres_proxy.cut()
    second.answer = Answer(500)
    fire_and_resolve = """
        import alerts
        alerts.send("service_down", subject="api")
        print("resolve:", alerts.resolve("service_down", subject="api").status)
    """
    caller = cut_site.spawn_python(fire_and_resolve, env=machine(cut_site, "vanishing"))
    wait_for(lambda: "resolve: accepted" in caller.output())
    receiver.wait_for_alerts(1, type="alert.resolved")
    caller.kill()

    second.answer = Answer()
    postgres_proxy.resume()
    getattr(cut_site, role)()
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
    wait_for(lambda: not redis_server.client.exists("onebeat:fallback"), what="the forwarding")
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
    redis = redis_server.client
    wait_for(lambda: "sent" in str(list(map(redis.get, redis.keys("onebeat:delivery:*")))))
    sender.kill()

    postgres_proxy.resume()
    cut_site.beat()
    wait_for(lambda: states()[0] == "delivered", what="the beat to take the lapsed lease")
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


def test_a_key_that_another_settled_while_the_ledger_hung_is_a_repeat(
    cut_site, postgres_proxy, redis_server, receiver
):
    postgres_proxy.hang()
    with ThreadPoolExecutor() as threads:
        outcome = threads.submit(alerts.send, "a", 1)
        wait_for(lambda: redis_server.client.exists("onebeat:alert:1:a:1"))
        redis_server.client.hset("onebeat:alert:1:a:1", mapping={"mark": 1, "holder": "theirs"})
    assert outcome.result()[:2] == ("duplicate", "theirs")
    assert not receiver.requests


def test_without_the_ledger_a_slow_holder_of_the_claim_is_waited_for(
    cut_site, postgres_proxy, redis_server, receiver
):
    claims = Claims(runtime.current().redis, "alert")
    claims.take([("1:a:1", 1, 1)], "slow", lease=60)
    postgres_proxy.cut()
    with ThreadPoolExecutor() as threads:
        outcome = threads.submit(alerts.send, "a", 1)
        wait_for(lambda: not runtime.current().ledger.up)
        holds_for(lambda: not outcome.done(), 1, "the caller to wait")
        claims.confirm([Hold("1:a:1", 1, "theirs", time.time() + 60)], "slow")
    assert outcome.result()[:2] == ("duplicate", "theirs")


def test_a_forwarded_copy_does_not_earn_its_window_another(
    cut_site, postgres_proxy, redis_server, sql, states
):
    def send_from_a_new_process():
        return cut_site.python('import alerts; print(alerts.send("a", 1).status)').stdout.strip()

    alerts.send("a", 1)
    wait_for(lambda: states() == ["delivered"])
    redis_server.kill()
    assert send_from_a_new_process() == "accepted"
    postgres_proxy.cut()
    assert send_from_a_new_process() != "duplicate"
    postgres_proxy.resume()
    cut_site.python(FORWARD)
    wait_for(lambda: runtime.current().ledger.up)
    assert sql("select count(*) from onebeat_alerts where reason = 'ledger_down'") == [(1,)]
    assert send_from_a_new_process() == "duplicate"


def test_each_forwarded_alert_escalates_by_its_own_time(cut_site, postgres_proxy, second, sql):
    step = '{ after = "1h", channels = ["second"] }'
    cut_site.configure(f'[[routes]]\nchannels = ["ops"]\nescalate = [{step}]')
    cut_site.activate()
    postgres_proxy.cut()
    alerts.send("a"), time.sleep(0.1), alerts.send("b")
    postgres_proxy.resume()
    wait_for(lambda: runtime.current().ledger.up and len(sql("select 1 from onebeat_groups")) == 2)
    accepted = sql("select accepted_at from onebeat_alerts order by 1")
    assert sql("select since from onebeat_groups order by 1") == accepted
