"""An accepted alert reaches each of its channels, or stands as failed and is reported."""

import time

import alerts
from alerts import Alert
from alerts.delivery.pool import WIDTH
from tests.rig import Answer, RedisServer, holds_for, wait_for


def test_alerts_outlast_a_channel_that_fails_for_a_while(any_site, receiver, states):
    any_site.activate()
    receiver.answer = Answer(500)
    alerts.send_many(Alert("job_stuck", n) for n in range(20))
    wait_for(lambda: len(receiver.requests) >= 40, what="a retry of each")
    receiver.answer = Answer()
    wait_for(lambda: states() == ["delivered"] * 20)
    assert len(receiver.alerts()) == 20


def test_one_500_with_two_replicas_is_one_delivery(any_site, receiver, sql):
    any_site.replicas(2)
    any_site.activate()
    receiver.script(500)
    outcome = alerts.send("low_credits", subject=1)
    receiver.wait_for_alerts(1)
    holds_for(lambda: len(receiver.requests) == 2, 3, "one failure and one success")
    assert {request.headers["webhook-id"] for request in receiver.requests} == {outcome.id}
    assert "500" in sql("select error from onebeat_attempts")[0][0]


def test_a_sender_killed_in_mid_request_is_taken_over(site, redis_server, receiver):
    worker = site.worker()
    redis_server.wait_for_dispatchers(1)
    site.activate()
    receiver.script(Answer(500, hang=True))
    alerts.send("low_credits", subject=1)
    wait_for(lambda: receiver.requests)
    site.beat()
    worker.kill()
    killed_at = time.time()
    receiver.wait_for_alerts(1)
    taken_over = next(r for r in receiver.accepted if r.json["data"]["kind"] == "low_credits")
    assert 5 < taken_over.time - killed_at < 15 + 3


def test_what_was_queued_when_redis_restarted_is_delivered(site, redis_server, receiver):
    ((worker, _),) = site.replicas(1)
    site.activate()
    worker.pause()
    alerts.send_many(Alert("job_stuck", n) for n in range(20))
    redis_server.kill()
    redis_server.start()
    receiver.wait_for_alerts(20)


def test_retry_after_is_obeyed_by_every_replica(any_site, receiver, sql):
    any_site.activate()
    receiver.script(Answer(429, {"Retry-After": "4"}))
    alerts.send("first")
    wait_for(lambda: sql("select * from onebeat_turns"))
    any_site.python('import alerts; alerts.send("from_another_process")')
    receiver.wait_for_alerts(2)
    refusal, *later = receiver.requests
    assert min(request.time for request in later) - refusal.time > 3.9


def test_a_retry_due_in_two_hours_is_one_row_and_no_message(site, redis_server, receiver, sql):
    site.replicas(1)
    site.activate()
    receiver.script(Answer(429, {"Retry-After": "7200"}))
    alerts.send("low_credits", subject=1)
    ((due_at,),) = wait_for(lambda: sql("select due_at from onebeat_deliveries where failures = 1"))
    assert abs(due_at - time.time() - 7200) < 60
    wait_for(lambda: not redis_server.client.exists("onebeat:unacked", "onebeat:onebeat.alerts"))
    holds_for(lambda: len(receiver.requests) == 1, 3, "no early retry")


def test_a_hung_channel_holds_up_neither_another_nor_a_p0(site, receiver, second):
    site.worker(concurrency=1)
    site.activate()
    receiver.answer = lambda request: Answer(hang=request.json["data"]["severity"] != "P0")
    alerts.send_many(Alert("job_stuck", n) for n in range(100))
    wait_for(lambda: len(receiver.requests) >= WIDTH)
    alerts.send("job_stuck", subject=0, severity="P0")

    # Both come long before the first hung request is given up on.
    assert receiver.wait_for_alerts(1, timeout=6)[0]["severity"] == "P0"
    second.wait_for_alerts(101, timeout=6)
    receiver.answer = Answer()
    receiver.release()
    receiver.wait_for_alerts(101)


def test_a_send_that_outlasts_a_lease_is_one_copy(site, redis_server, receiver, states):
    site.replicas(1)
    redis_server.wait_for_dispatchers(2)
    site.activate()
    receiver.script(Answer(delay=13))
    alerts.send("service_down", "api")
    alerts.resolve("service_down", "api")
    wait_for(lambda: receiver.requests)
    wait_for(lambda: redis_server.wipe() or states() == ["delivered"] * 2, what="the ledger alone")
    assert [each.json["type"] for each in receiver.requests] == ["alert.firing", "alert.resolved"]


def test_dispatch_is_not_acknowledged_while_its_alert_is_only_on_one_machine(
    site, postgres_proxy, redis_server, receiver, tmp_path
):
    with RedisServer(tmp_path / "broker") as broker:
        site.configure(database_url=postgres_proxy.url, broker_url=broker.url)
        postgres_proxy.cut()
        receiver.answer = Answer(503)
        machines = [{"ONEBEAT_FALLBACK_DIR": str(tmp_path / name)} for name in "ab"]
        doomed = site.worker(env=machines[0])
        site.python("""
            from tasks import app
            app.tasks["alerts.dispatch"].delay(kind="down", severity="P0")
        """)
        doomed.wait_for_text("Retry in")
        doomed.stop()
        redis_server.wipe()

        receiver.answer = Answer()
        replacement = site.worker(env=machines[1])
        receiver.wait_for_alerts(1, "down", timeout=60)
        replacement.wait_for_text("succeeded")
        assert len(receiver.alerts()) == 1
