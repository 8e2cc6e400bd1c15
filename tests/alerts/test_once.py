"""While Redis answers, an alert goes out once per key and window. A P0 always goes."""

import asyncio
import json
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest

import alerts
from alerts import Alert
from onebeat import runtime
from onebeat.claims import Claims
from tests.rig import holds_for, wait_for

RAISE_ON_CUE = """
    import alerts, os, sys, time
    alerts.resolve("warm_up", subject=1)
    print("waiting")
    while not os.path.exists("cue"):
        time.sleep(0.001)
    print(alerts.send("low_credits", subject=42, title="3 left", severity=sys.argv[1]).status)
"""


def raise_together(site, severity):
    callers = [site.spawn_python(RAISE_ON_CUE, severity) for _ in range(2)]
    wait_for(lambda: all("waiting" in caller.output() for caller in callers), what="both callers")
    site.write("cue", "")
    for caller in callers:
        caller.wait(30)
    return sorted(caller.output().split()[-1] for caller in callers)


def subjects(receiver):
    return sorted(alert["subject"] for alert in receiver.alerts())


def test_two_replicas_and_a_deploy_send_one_alert(any_site, celery_setup, receiver, states):
    site = any_site
    assert raise_together(site, "P2") == ["accepted", "duplicate"]
    receiver.wait_for_alerts(1)

    for process in list(site.processes):
        process.stop()
    site.worker()
    site.activate()
    assert alerts.send("low_credits", subject=42, title="2 credits left").status == "duplicate"
    assert alerts.send("low_credits", subject=43).status == "accepted"

    wait_for(lambda: states() == ["delivered"] * 2, what="two deliveries and no more")
    assert subjects(receiver) == ["42", "43"]


def test_a_p0_goes_from_both_replicas(site, celery_setup, receiver):
    assert raise_together(site, "P0") == ["accepted", "accepted"]
    assert len({alert["id"] for alert in receiver.wait_for_alerts(2)}) == 2


def test_dispatch_admits_and_a_redelivered_message_is_not_a_second_alert(site, receiver):
    site.worker()
    done = site.python("""
        import json
        from tasks import app
        task = app.tasks["alerts.dispatch"]
        alert = {"kind": "down", "subject": "db", "severity": "P0"}
        for _ in range(2):
            result = task.apply_async(kwargs=alert, task_id="one-message")
            print(json.dumps(result.get(30)))
            result.forget()
    """)
    first, again = map(json.loads, done.stdout.splitlines())
    assert first == {"outcome": "accepted", "id": "one-message"}
    assert again["outcome"] == "duplicate"
    assert [alert["id"] for alert in receiver.wait_for_alerts(1)] == ["one-message"]


def test_a_worker_delivers_and_the_caller_does_not(site, redis_server, receiver, sql):
    site.worker(env={"ONEBEAT_REPLICA": "the-worker"})
    redis_server.wait_for_dispatchers(1)
    site.activate()
    alerts.send_many(Alert("job_stuck", subject=n) for n in range(50))
    senders = "select replica, count(*) from onebeat_deliveries group by replica"
    wait_for(lambda: sql(senders) == [("the-worker", 50)], what="the worker's deliveries")


def runtime_of(site):
    site.activate()
    return runtime.current()


def test_a_repeat_is_one_redis_command_and_no_sql(site, redis_server, receiver, states):
    site.activate()
    first = alerts.send("low_credits", subject=1)
    wait_for(lambda: states() == ["delivered"])
    runtime.current().ledger.write = runtime.current().ledger.read = None
    redis_server.client.config_resetstat()

    assert [alerts.send("low_credits", subject=1) for _ in range(5)] == [
        ("duplicate", first.id, "")
    ] * 5
    stats = redis_server.client.info("commandstats")
    assert stats["cmdstat_evalsha"]["calls"] == 5
    assert "cmdstat_lpush" not in stats


def test_a_wiped_redis_repeats_nothing(any_site, redis_server):
    any_site.activate()
    first = alerts.send("low_credits", subject=1)
    redis_server.wipe()
    assert alerts.send("low_credits", subject=1)[:2] == ("duplicate", first.id)
    assert 86_000 < redis_server.client.ttl("onebeat:alert:11:low_credits:1") <= 86_400


def test_a_restarted_redis_is_no_outage(site, redis_server):
    site.activate()
    alerts.send("low_credits", subject=1)
    runtime.reset()
    assert alerts.send("low_credits", subject=1).status == "duplicate"
    redis_server.kill()
    redis_server.start()
    assert alerts.send("low_credits", subject=1).status == "duplicate"


def test_anothers_lease_proves_nothing_and_the_ledgers_winner_confirms_it(site, receiver):
    claims, wanted = Claims(runtime_of(site).redis, "alert"), [("11:low_credits:1", 1, 1)]
    claims.take(wanted, "stalled", 60)
    outcome = alerts.send("low_credits", subject=1)
    assert outcome.status == "accepted"
    assert claims.take(wanted, "stalled", 60) == [outcome.id]
    receiver.wait_for_alerts(1)


def test_repeats_do_not_extend_the_window_and_the_next_message_counts_them(site, receiver):
    site.activate()
    runtime.current().ledger.migrate()
    statuses = []

    def next_window():
        statuses.append(alerts.send("disk", subject="a", window=4).status)
        return statuses.count("accepted") == 2

    wait_for(next_window, what="the window to end under a stream of repeats")
    assert receiver.wait_for_alerts(2)[1]["repeats"] == statuses.count("duplicate") > 0


def test_a_more_severe_repeat_passes_and_opens_a_new_window(any_site):
    any_site.activate()
    raised = ["P3", "P2", "P2", "P3", "P1", "P2", "P0", "P0", "P1"]
    passes = [True, True, False, False, True, False, True, True, False]
    assert [alerts.send("a", 1, severity=s).status == "accepted" for s in raised] == passes
    batch = alerts.send_many(Alert("a", 2, severity=s) for s in raised)
    assert [outcome.status == "accepted" for outcome in batch] == passes


def test_kinds_in_the_settings_give_severity_and_window(site, receiver, sql):
    site.configure('[kinds.deploy_failed]\nseverity = "p1"\nwindow = "30 minutes"')
    site.configure('[kinds.low_credits]\nseverity = "P3"')
    site.activate()
    for kind in ("deploy_failed", "low_credits", "other"):
        alerts.send(kind, subject=1)
    rows = sql("select severity, round(ends_at - accepted_at) from onebeat_alerts order by kind")
    assert rows == [("P1", 1800), ("P3", 86400), ("P2", 900)]


def send_each(_=None):
    return [alerts.send("job_stuck", subject=n).status for n in range(30)]


def assert_each_accepted_once(runs, receiver):
    assert [column.count("accepted") for column in zip(*runs, strict=True)] == [1] * 30
    receiver.wait_for_alerts(30)
    holds_for(lambda: subjects(receiver) == sorted(map(str, range(30))), 0.3, "one of each")


def test_send_from_threads(any_site, receiver):
    any_site.activate()
    with ThreadPoolExecutor(8) as threads:
        assert_each_accepted_once(list(threads.map(send_each, range(8))), receiver)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_send_after_a_fork(any_site, receiver):
    any_site.activate()
    alerts.send("onebeat_opens_every_connection")
    receiver.wait_for_alerts(1, "onebeat_opens_every_connection")
    with multiprocessing.get_context("fork").Pool(3) as children:
        theirs = children.map_async(send_each, range(3))
        runs = [send_each(), *theirs.get(60)]
        assert_each_accepted_once(runs, receiver)


def test_send_under_asyncio(site, receiver):
    async def each():
        outcomes = await asyncio.gather(*(alerts.asend("job_stuck", subject=n) for n in range(30)))
        return [outcome.status for outcome in outcomes]

    async def together():
        return await asyncio.gather(each(), each())

    site.activate()
    assert_each_accepted_once(asyncio.run(together()), receiver)
