"""An accepted alert reaches each of its channels, or stands as failed and is reported."""

import math
import time

import alerts
from alerts import Alert, failures
from alerts.delivery import standby, wakeup
from alerts.delivery.lanes import WIDTH
from onebeat import runtime
from tests.rig import Answer, Receiver, holds_for, wait_for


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
    ((worker, _),) = site.replicas(1)
    site.activate()
    receiver.script(Answer(500, hang=True))
    alerts.send("low_credits", subject=1)
    wait_for(lambda: receiver.requests)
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


def test_with_no_beat_a_worker_delivers_what_a_caller_left(site, receiver):
    receiver.answer = Answer(500)
    doomed = site.spawn_python('import alerts, time; alerts.send("a"); time.sleep(60)')
    wait_for(lambda: receiver.requests)
    doomed.kill()
    receiver.answer = Answer()
    site.worker()
    receiver.wait_for_alerts(1, "a", timeout=40)


def pretend_a_beat_sweeps(redis_server):
    """Otherwise a worker stands in for it, and would hide a wake-up that is missing."""
    runtime.current().ledger.migrate()
    redis_server.client.set(standby.signs(runtime.current()).sweep, "")


def test_a_worker_keeps_looking_while_callers_believe_it_awake(
    site, redis_server, receiver, monkeypatch
):
    monkeypatch.setattr(wakeup, "STILL_AWAKE", 4)
    monkeypatch.setattr(wakeup, "_QUIET_SPELL", math.inf)
    patch = "from alerts.delivery import wakeup; wakeup.STILL_AWAKE = 4"
    site.write("slowed.py", f"{patch}; from tasks import app")
    site.worker(app="slowed")
    wait_for(lambda: redis_server.client.pubsub_channels("onebeat:alive:worker:*"))
    site.activate()
    pretend_a_beat_sweeps(redis_server)
    alerts.send("first")
    receiver.wait_for_alerts(1)
    time.sleep(0.5)  # The worker has found no more, and has lowered its flag.
    alerts.send("second")
    receiver.wait_for_alerts(2)


def test_a_burst_to_a_slow_channel_enlists_more_workers(site, redis_server, receiver, sql):
    for name in "ab":
        site.worker(concurrency=1, env={"ONEBEAT_REPLICA": name})
    wait_for(lambda: redis_server.client.pubsub_channels("onebeat:alive:worker:*"))
    site.activate()
    pretend_a_beat_sweeps(redis_server)
    receiver.answer = Answer(delay=0.5)
    alerts.send_many(Alert("job_stuck", n) for n in range(500))
    senders = "select distinct replica from onebeat_deliveries where replica is not null"
    wait_for(lambda: sorted(sql(senders)) == [("a",), ("b",)], what="both workers")


def test_a_final_failure_is_reported_on_the_other_channel(any_site, receiver, second, states):
    any_site.activate()
    receiver.answer = Answer(410)
    alerts.send("low_credits", subject=1, title="3 credits left")
    (report,) = second.wait_for_alerts(1, failures.KIND)
    assert report["subject"] == "ops"
    assert "3 credits left" in report["body"] and "410" in report["body"]
    wait_for(lambda: states() == ["failed", "delivered", "delivered"])
    assert alerts.send("low_credits", subject=1).status == "duplicate", "one channel has it"

    receiver.answer = Answer()
    assert failures.retry(runtime.current()) == 1
    receiver.wait_for_alerts(1)


def test_failures_that_follow_a_report_are_in_the_next_one(
    site, receiver, second, sql, monkeypatch
):
    monkeypatch.setattr(failures, "_REPORT_EVERY", 1)
    site.activate()
    receiver.answer = Answer(410)
    alerts.send("one")
    second.wait_for_alerts(1, failures.KIND)
    alerts.send("two")
    wait_for(lambda: failures.report(runtime.current()) or len(second.alerts(failures.KIND)) == 2)
    assert "two" in second.alerts(failures.KIND)[1]["body"]


def test_an_alert_that_failed_everywhere_reopens_its_window(any_site, receiver, sql, states):
    any_site.activate()
    receiver.answer = Answer(410)
    alerts.send("low_credits", subject=1)
    wait_for(lambda: sql("select reported from onebeat_deliveries") == [(True,), (True,)])
    holds_for(lambda: states() == ["failed", "failed"], 0.5, "a failed report to raise no other")

    receiver.answer = Answer()
    assert alerts.send("low_credits", subject=1).status == "accepted"
    receiver.wait_for_alerts(1)


def test_a_passing_failure_becomes_final_after_24_hours(site, receiver, sql, states):
    site.activate()
    receiver.answer = Answer(503)
    alerts.send("low_credits", subject=1)
    ((lasts,),) = sql(
        "select round(expires_at - accepted_at) from onebeat_deliveries, onebeat_alerts"
    )
    assert lasts == 24 * 3600
    sql("update onebeat_deliveries set expires_at = 0")
    wait_for(lambda: states()[0] == "failed")


def test_an_alert_for_a_channel_that_was_removed_fails_in_the_end(site, receiver, sql, states):
    site.activate()
    alerts.send("low_credits", subject=1)
    wait_for(lambda: states() == ["delivered"])
    sql("update onebeat_deliveries set channel = 'old', expires_at = 0")
    sql("update onebeat_deliveries set state = 'pending', finished_at = null")
    site.beat()
    assert receiver.wait_for_alerts(1, failures.KIND)[0]["subject"] == "old"


def test_3000_alerts_are_a_digest_in_chat_and_a_p0_does_not_wait(any_site, receiver, sql, patient):
    with Receiver() as slack:
        any_site.configure(f'[channels.chat]\ntype = "slack"\nurl = "{slack.url}"')
        any_site.activate()
        alerts.send_many(Alert("low_credits", n) for n in range(3000))
        alerts.send("database_down", severity="P0")
        waiting = "select 1 from onebeat_deliveries where state = 'pending' limit 1"
        wait_for(lambda: not sql(waiting), timeout=90)

    chat = "select state, count(*) from onebeat_deliveries where channel = 'chat' group by state"
    assert dict(sql(chat)) == {"digested": 3000, "delivered": 1}
    assert len(slack.requests) <= 7
    (p0,) = [request for request in slack.requests if b"database_down" in request.body]
    assert b"low_credits" not in p0.body
    assert len(receiver.alerts()) == 3001, "a webhook is never digested"


def test_a_few_alerts_go_to_chat_one_by_one_at_its_pace(site, receiver):
    site.configure(f'[channels.chat]\ntype = "slack"\nurl = "{receiver.url}"', webhook_url=None)
    site.activate()
    began = time.time()
    alerts.send_many(Alert("job_stuck", n) for n in range(3))
    wait_for(lambda: len(receiver.requests) == 3)
    assert receiver.requests[2].time - began >= 2
