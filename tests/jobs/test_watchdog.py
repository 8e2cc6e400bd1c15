"""The watchdog, inside real beats of a project that has called `onebeat.install`."""

import re
import time

import pytest

from tests.jobs.project import statuses
from tests.rig import Receiver, holds_for, wait_for

INSTALLED = """
    onebeat.install(app)

    # The same rules, in less time.
    from alerts import watchdog
    from onebeat.jobs import agenda, upkeep
    watchdog._BELIEVE_BAD_AFTER, watchdog._BETWEEN_PINGS = 4, 0
    agenda._GRACE, upkeep.SHORTEST_GRACE = (2, 2), 2

    def troubled():
        note("run")
        if os.path.exists("fail"):
            raise RuntimeError("the disk is full")
        if os.path.exists("crash"):
            os.remove("crash")
            os._exit(1)

    def schedule(name, safe=True, **options):
        app.task(troubled, name=name, base=onebeat.WindowTask, safe_to_repeat=safe)
        app.conf.beat_schedule[name] = {"task": name, "schedule": 1, "options": options}

    app.conf.beat_schedule = {}
"""


@pytest.fixture
def monitor(site):
    with Receiver() as monitor:
        site.configure(heartbeat_url=monitor.url)
        yield monitor


def told(receiver, kind, type="alert.firing"):
    return [alert["subject"] for alert in receiver.alerts(kind, type)]


def test_a_job_that_keeps_failing_is_reported_once_and_resolved(project, site, receiver, monitor):
    jobs = "    schedule('tidy'), schedule('meter', safe=False), schedule('checks.disk')"
    project(INSTALLED + jobs)
    site.replicas(2)
    wait_for(lambda: monitor.requests, what="a heartbeat")

    fail = site.write("fail", "")
    alerts = receiver.wait_for_alerts(3, "onebeat_job_failed")
    assert all("the disk is full" in alert["body"] for alert in alerts)
    [meter] = [alert["body"] for alert in alerts if alert["subject"] == "meter"]
    assert re.search(r"\d UTC to .*\d UTC will not be repeated", meter)
    quiet_from = time.time() + 1
    everyone = ["checks.disk", "meter", "tidy"]  # The first only has a name like a check's.
    holds_for(lambda: sorted(told(receiver, "onebeat_job_failed")) == everyone, 5)
    assert monitor.requests[-1].time < quiet_from

    pings = len(monitor.requests)
    fail.unlink()
    receiver.wait_for_alerts(3, "onebeat_job_failed", "alert.resolved")
    wait_for(lambda: len(monitor.requests) > pings, what="the heartbeat's return")
    assert len(told(receiver, "onebeat_job_failed")) == 3


def test_a_crash_is_reported_though_the_job_is_retaken_at_once(project, site, receiver):
    project(INSTALLED + "    schedule('tidy')")
    site.write("crash", "")
    site.worker(), site.beat(), site.beat()
    receiver.wait_for_alerts(1, "onebeat_job_crashed", "alert.resolved", timeout=45)
    assert told(receiver, "onebeat_job_crashed") == ["tidy"]


@pytest.mark.parametrize(("kind", "limit"), [("timed_out", 2), ("stuck", None)])
def test_a_run_that_hangs_is_reported(project, site, receiver, kind, limit):
    project(f"""{INSTALLED}
    import time
    from onebeat.jobs import troubles
    troubles._STUCK_AFTER = 2 if {limit} is None else 900

    @app.task(name="hangs", base=onebeat.WindowTask, safe_to_repeat=True, time_limit={limit})
    def hangs():
        while True:
            time.sleep(0.1)

    app.conf.beat_schedule["hangs"] = {{"task": "hangs", "schedule": 1}}
    """)
    site.replicas(1)
    assert receiver.wait_for_alerts(1, f"onebeat_job_{kind}", timeout=45)[0]["subject"] == "hangs"


def test_no_worker_is_one_alert_and_an_unserved_queue_is_overdue(project, site, receiver):
    project(INSTALLED + "    schedule('tidy'), schedule('stranded', queue='forgotten')")
    site.activate()
    site.beat(), site.beat()
    receiver.wait_for_alerts(1, "onebeat_no_worker")
    wait_for(lambda: statuses()["tidy"].state == "overdue")
    assert told(receiver, "onebeat_job_overdue") == []

    site.worker()
    receiver.wait_for_alerts(1, "onebeat_no_worker", "alert.resolved")
    receiver.wait_for_alerts(1, "onebeat_job_overdue")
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


def test_a_beat_killed_while_publishing_is_reported_and_not_repeated(project, site, receiver):
    shop = project(
        INSTALLED
        + """
    from celery.beat import BeatLazyFunc

    @app.task
    def bill(_):
        note("bill")

    die = BeatLazyFunc(os._exit, 1) if os.environ.get("DOOMED") else None
    period = os.environ["PERIOD"]
    app.add_periodic_task(float(period), bill.s(), args=[die], name="bill")
    """
    )
    # A period whose seventh multiple is a few seconds away, and whose eighth is years off.
    due = int(time.time()) + 12
    site.env["PERIOD"] = str(due // 7 + 1)
    doomed = site.beat(env={"DOOMED": "1"})
    site.worker()
    doomed.wait(40)
    site.beat()
    assert receiver.wait_for_alerts(1, "onebeat_job_in_doubt")[0]["subject"] == "bill"
    assert shop.notes("bill") == []


def test_with_no_channel_the_heartbeat_is_still_pinged(project, site, monitor):
    shop = project(INSTALLED + "    schedule('tidy')")
    site.configure(webhook_url=None)
    _, beat = site.worker(), site.beat()
    shop.wait_for("run")
    wait_for(lambda: monitor.requests, what="a heartbeat")
    assert "Traceback" not in beat.output()
