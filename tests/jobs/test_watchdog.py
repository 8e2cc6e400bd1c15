"""The watchdog, inside real beats of a project that has called `onebeat.install`."""

import re
import time

import pytest

from onebeat.jobs import rules
from tests.jobs.project import statuses
from tests.rig import Receiver, holds_for, wait_for

INSTALLED = """
    onebeat.install(app)

    # The same rules, in less time.
    from alerts import watchdog
    from onebeat.jobs import app_schedule, rules
    watchdog._BELIEVE_BAD_AFTER, watchdog._BETWEEN_PINGS = 4, 0
    rules.SHORTEST_GRACE = rules.LONGEST_GRACE = 2
    app_schedule.TOUCH_EVERY, app_schedule.RETIRE_AFTER = 1, 4

    def troubled():
        note("run")
        if os.path.exists("fail"):
            raise RuntimeError("the disk is full")
        if os.path.exists("crash"):
            os.remove("crash")
            os._exit(1)

    def schedule(name, safe=True, **options):
        base = {} if safe is None else {"base": onebeat.WindowTask, "safe_to_repeat": safe}
        app.task(troubled, name=name, **base)
        app.conf.beat_schedule[name] = {"task": name, "schedule": 1, "options": options}

    app.conf.beat_schedule = {}
"""


@pytest.fixture
def monitor(site):
    with Receiver() as monitor:
        site.configure(heartbeat_url=monitor.url)
        yield monitor


@pytest.fixture
def hasty(monkeypatch):
    """This process, too, takes a job for overdue after 2 s."""
    monkeypatch.setattr(rules, "SHORTEST_GRACE", 2)
    monkeypatch.setattr(rules, "LONGEST_GRACE", 2)


def told(receiver, kind, type="alert.firing"):
    return [alert["subject"] for alert in receiver.alerts(kind, type)]


def test_a_job_that_keeps_failing_is_reported_once_and_resolved(project, site, receiver, monitor):
    jobs = "    schedule('tidy'), schedule('meter', safe=False), schedule('checks.disk')"
    jobs += ", schedule('plain', safe=None)"
    project(INSTALLED + jobs)
    site.replicas(2)
    wait_for(lambda: monitor.requests, what="a heartbeat")

    fail = site.write("fail", "")
    alerts = receiver.wait_for_alerts(4, "onebeat_job_failed")
    assert all("the disk is full" in alert["body"] for alert in alerts)
    [meter] = [alert["body"] for alert in alerts if alert["subject"] == "meter"]
    assert re.search(r"\d UTC to .*\d UTC will not be repeated", meter)
    quiet_from = time.time() + 1
    everyone = ["checks.disk", "meter", "plain", "tidy"]  # The first is only named like a check.
    holds_for(lambda: sorted(told(receiver, "onebeat_job_failed")) == everyone, 5)
    assert monitor.requests[-1].time < quiet_from

    pings = len(monitor.requests)
    fail.unlink()
    receiver.wait_for_alerts(4, "onebeat_job_failed", "alert.resolved")
    wait_for(lambda: len(monitor.requests) > pings, what="the heartbeat's return")
    assert len(told(receiver, "onebeat_job_failed")) == 4


def test_a_crash_is_reported_though_the_job_is_retaken_at_once(project, site, receiver):
    project(INSTALLED + "    schedule('tidy')")
    site.write("crash", "")
    site.worker(), site.beat(), site.beat()
    receiver.wait_for_alerts(1, "onebeat_job_crashed", "alert.resolved", timeout=45)
    assert told(receiver, "onebeat_job_crashed") == ["tidy"]


@pytest.mark.parametrize(("kind", "limit"), [("timed_out", 2), ("stuck", None)])
def test_a_run_that_hangs_is_reported(project, site, receiver, kind, limit):
    project(f"""{INSTALLED}
    rules.STUCK_AFTER = 2 if {limit} is None else 900

    @app.task(name="hangs", base=onebeat.WindowTask, safe_to_repeat=True, time_limit={limit})
    def hangs():
        while True:
            time.sleep(0.1)

    app.conf.beat_schedule["hangs"] = {{"task": "hangs", "schedule": 1}}
    """)
    site.replicas(1)
    assert receiver.wait_for_alerts(1, f"onebeat_job_{kind}", timeout=45)[0]["subject"] == "hangs"


def test_no_worker_is_one_alert_and_an_unserved_queue_is_overdue(project, site, receiver, hasty):
    project(INSTALLED + "    schedule('tidy'), schedule('stranded', None, queue='forgotten')")
    site.activate()
    site.beat(), site.beat()
    receiver.wait_for_alerts(1, "onebeat_no_worker")
    wait_for(lambda: statuses()["tidy"].state == "overdue")
    assert told(receiver, "onebeat_job_overdue") == []

    site.worker()
    receiver.wait_for_alerts(1, "onebeat_no_worker", "alert.resolved")
    [alert] = receiver.wait_for_alerts(1, "onebeat_job_overdue")
    assert "no worker on its queue, forgotten" in alert["body"]
    site.worker("-Q", "forgotten")
    receiver.wait_for_alerts(1, "onebeat_job_overdue", "alert.resolved")
    assert told(receiver, "onebeat_job_overdue") == ["stranded"]
    assert told(receiver, "onebeat_no_worker") == ["workers"]


def test_replicas_on_different_ledgers_are_reported(project, site, receiver):
    project(INSTALLED)
    site.worker(), site.beat()
    stray = site.worker(env={"ONEBEAT_DATABASE_URL": "sqlite:///b.db", "ONEBEAT_REPLICA": "stray"})
    [alert] = receiver.wait_for_alerts(1, "onebeat_split_ledger")
    assert "stray: ledger" in alert["body"]
    stray.stop()
    receiver.wait_for_alerts(1, "onebeat_split_ledger", "alert.resolved")


def test_a_job_is_overdue_behind_others_and_when_nothing_is_alive(project, site, receiver, hasty):
    project(f"""{INSTALLED}
    @app.task
    def hogs():
        while not os.path.exists("go-on"):
            time.sleep(0.05)

    schedule("plain", safe=None)
    """)
    site.activate()
    worker = site.worker(concurrency=1)
    site.python("import tasks; tasks.hogs.delay()")
    beat = site.beat()
    [alert] = receiver.wait_for_alerts(1, "onebeat_job_overdue")
    assert "waiting behind other tasks" in alert["body"]
    site.write("go-on", "")
    receiver.wait_for_alerts(1, "onebeat_job_overdue", "alert.resolved")
    beat.stop()
    wait_for(lambda: "not published" in str(statuses()["plain"].error))
    worker.kill()
    assert statuses()["plain"].state == "overdue"


def test_a_removed_entry_is_retired_and_its_alert_resolved(project, site, receiver):
    project(INSTALLED + "    os.environ.get('REMOVED') or schedule('plain', safe=None)")
    site.activate()
    site.write("fail", "")
    _, old, _ = site.worker(), site.beat(), site.beat(env={"REMOVED": "1"})
    receiver.wait_for_alerts(1, "onebeat_job_failed")
    holds_for(lambda: statuses()["plain"].state == "failing", 7, "a beat having the entry")
    old.stop()
    receiver.wait_for_alerts(1, "onebeat_job_failed", "alert.resolved")
    assert (statuses()["plain"].state, statuses()["plain"].next_due) == ("unscheduled", None)


def test_with_no_channel_the_heartbeat_is_still_pinged(project, site, monitor):
    shop = project(INSTALLED + "    schedule('tidy')")
    site.configure(webhook_url=None)
    _, beat = site.worker(), site.beat()
    shop.wait_for("run")
    wait_for(lambda: monitor.requests, what="a heartbeat")
    assert "Traceback" not in beat.output()
