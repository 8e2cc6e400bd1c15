"""While a channel is failing, someone is told, and what it missed is delivered once it mends."""

import time

import pytest

import alerts
from alerts import Alert, reports
from alerts.alert import key_of
from alerts.maintenance import channels
from alerts.outbox import Outbox
from onebeat import runtime
from tests.alerts.stories import maintain, story
from tests.rig import Answer, Receiver, holds_for, wait_for


def retry():
    return runtime.current().part(Outbox).retry()


def test_a_final_failure_is_reported_on_the_other_channel(any_site, receiver, second, states):
    any_site.activate()
    receiver.answer = Answer(410)
    alerts.send("low_credits", subject=1, title="3 credits left")
    (report,) = second.wait_for_alerts(1, reports.FAILED)
    assert report["subject"] == "ops"
    assert "3 credits left" in report["body"] and "410" in report["body"]
    wait_for(lambda: states() == ["failed", "delivered", "delivered"])
    assert alerts.send("low_credits", subject=1).status == "duplicate", "one channel has it"

    receiver.answer = Answer()
    assert retry() == 1
    receiver.wait_for_alerts(1)


def test_failures_that_follow_a_report_are_in_the_next_one(site, receiver, second, sql):
    site.activate()
    receiver.answer = Answer(410)
    alerts.send("one")
    second.wait_for_alerts(1, reports.FAILED)
    alerts.send("two")
    holds_for(lambda: maintain() or len(second.alerts(reports.FAILED)) == 1, 1, "one a minute")
    sql("update onebeat_windows set ends_at = 0")
    wait_for(lambda: maintain() or len(second.alerts(reports.FAILED)) == 2)
    assert "two" in second.alerts(reports.FAILED)[1]["body"]


def test_an_alert_that_goes_on_failing_is_reported_once(any_site, receiver, second, sql):
    any_site.configure(default_channels=["ops"])
    any_site.activate()
    receiver.answer = Answer(410)
    unsettled = "select 1 from onebeat_deliveries where state = 'pending' or not reported"
    end_the_reports_minute = "update onebeat_windows set ends_at = 0 where key = :key"
    key = key_of(reports.FAILED, "ops")
    for _ in range(3):
        wait_for(lambda: alerts.send("disk_full", severity="P1").status == "accepted")
        wait_for(lambda: sql(end_the_reports_minute, key=key) or maintain() or not sql(unsettled))
    assert sql(f"select count(*) from onebeat_alerts where kind = '{reports.FAILED}'") == [(1,)]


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


def test_onebeats_own_alert_is_reported_like_any_other(site, receiver, second):
    site.activate()
    receiver.answer = Answer(410)
    alerts.send("onebeat_job_failed", "billing", "Job billing failed")
    assert "Job billing failed" in second.wait_for_alerts(1, reports.FAILED)[0]["body"]


def test_a_retry_sends_one_copy_of_each_key_and_resolves_the_report(
    any_site, receiver, second, sql
):
    any_site.configure('[[routes]]\nkind = "low_credits"\nchannels = "ops"')
    any_site.activate()
    receiver.answer = Answer(410)
    failed = (
        "select count(*) from onebeat_deliveries where state = 'failed' and kind = 'low_credits'"
    )
    for run in range(1, 7):
        batch = [Alert("low_credits", n) for n in range(3)]
        wait_for(lambda batch=batch: [alerts.send_many(batch), sql(failed)][1] >= [(3 * run,)])  # noqa: B023
    wait_for(lambda: not sql("select 1 from onebeat_deliveries where state = 'pending'"))
    second.wait_for_alerts(1, reports.FAILED)
    maintain()
    assert not second.alerts(reports.FAILED, "alert.resolved")

    receiver.answer = Answer()
    assert retry() == 3
    wait_for(lambda: maintain() or second.alerts(reports.FAILED, "alert.resolved"))
    assert sorted(each["subject"] for each in receiver.alerts("low_credits")) == ["0", "1", "2"]


@pytest.mark.parametrize(("severity", "failing_for"), [("P0", 60), ("P3", 600)])
def test_a_channel_that_keeps_failing_is_reported_and_stops_the_heartbeat(
    site, receiver, second, sql, severity, failing_for
):
    def backdate(seconds):
        change = "failing_since = failing_since - :by, expires_at = expires_at - :by"
        wait_for(
            lambda: sql(
                f"update onebeat_deliveries set {change} where failures > 0 returning id",
                by=seconds,
            )
        )

    with Receiver() as monitor:
        site.configure(heartbeat_url=monitor.url)
        site.write(
            "quick.py",
            "from alerts import watchdog; watchdog._BETWEEN_PINGS = 0; from tasks import app",
        )
        site.replicas(1, app="quick")
        site.activate()
        wait_for(lambda: monitor.requests, what="a heartbeat")
        receiver.answer = Answer(401)
        alerts.send("database_down", title="The database is down", severity=severity)
        backdate(failing_for - 30)
        holds_for(lambda: not second.alerts(reports.STALLED), 1.5, "no early report")
        backdate(30)
        (report,) = second.wait_for_alerts(1, reports.STALLED)
        assert (report["subject"], report["severity"]) == ("ops", "P1")
        assert "401" in report["body"] and "The database is down" in report["body"]
        time.sleep(1)  # A look that began before the report may still ping.
        pings = len(monitor.requests)
        holds_for(lambda: len(monitor.requests) == pings, 2.5, "no heartbeat")

        receiver.answer = Answer()
        second.wait_for_alerts(1, reports.STALLED, "alert.resolved")
        wait_for(lambda: len(monitor.requests) > pings, what="the heartbeat")
        assert len(receiver.alerts()) == 1 and not receiver.alerts(reports.STALLED)


def test_what_waits_for_a_renamed_channel_follows_the_routes(
    site, receiver, second, sql, monkeypatch
):
    site.configure(default_channels=["ops"])
    receiver.answer = Answer(429, {"Retry-After": "3600"})
    site.python(
        'import alerts; alerts.send("service_down", "api"); alerts.resolve("service_down", "api")'
    )
    site.configure(webhook_url=None, default_channels=["second"])
    monkeypatch.setattr(channels, "_UNSERVED_AFTER", 0.5)
    site.activate()
    wait_for(lambda: maintain() or sql("select 1 from onebeat_deliveries where channel = 'second'"))
    wait_for(lambda: story(second) == ["firing", "resolved"])
