"""An incident stays open until someone answers, and reminds and escalates until then."""

import time

import pytest

import alerts
from alerts import pipeline, reports
from alerts.alert import Alert, key_of
from alerts.incidents import Source
from alerts.silences import Matcher
from alerts.store import silences
from onebeat import runtime
from tests.alerts.stories import events, incident, is_firing, maintain, pager, pages, silence, story
from tests.rig import Answer, Receiver, holds_for, wait_for

ESCALATING = """
    [[routes]]
    channels = "ops"
    remind = "1s"
    escalate = [{ after = "2s", channels = "second" }]
"""


def test_a_p0_or_p1_outlasts_its_window_until_it_is_acknowledged(any_site):
    any_site.activate()
    for severity in ("P0", "P1", "P2"):
        alerts.send("down", severity, severity=severity, window=0.5)
    wait_for(lambda: not is_firing("down", "P2"))
    assert is_firing("down", "P0") and is_firing("down", "P1")

    assert alerts.ack("down", "P1", by="Ana").status == "accepted"
    assert alerts.ack("down", "P1", by="Bo") == (
        "duplicate",
        None,
        "Ana has acknowledged it already",
    )
    assert alerts.ack("down", "P2").reason == "nothing is firing"
    wait_for(lambda: not is_firing("down", "P1"), what="a whole window with no repeat")
    assert is_firing("down", "P0")
    alerts.resolve("down", "P0")
    assert not is_firing("down", "P0")


def test_an_acknowledgement_holds_later_windows_but_no_rise_and_no_p0(any_site, redis_server, sql):
    def next_window(severity):
        sql("update onebeat_windows set ends_at = 0")
        redis_server.wipe()
        return alerts.send("down", 1, severity=severity)

    any_site.activate()
    alerts.send("down", 1, severity="P2")
    alerts.ack("down", 1, by="Ana")
    assert next_window("P2")[::2] == ("duplicate", "Ana has acknowledged it")
    assert next_window("P1").status == next_window("P1").status == "accepted"
    for _ in range(2):
        assert alerts.ack("down", 1, by="Ana").status == "accepted"
        assert next_window("P1").status == "duplicate"
        assert alerts.send("down", 1, severity="P0").status == "accepted"

    alerts.ack("down", 1)
    sql("update onebeat_incidents set acked_until = acked_until - 86400")
    assert next_window("P1").status == "accepted"
    assert sql("select times from onebeat_incidents") == [(9,)]


def test_reminders_and_steps_go_once_across_replicas_and_stop_at_an_acknowledgement(
    any_site, redis_server, receiver, second
):
    any_site.configure(ESCALATING)
    any_site.replicas(1)
    redis_server.wait_for_dispatchers(2)
    any_site.activate()
    began = time.time()
    alerts.send("down", 1, severity="P1")
    wait_for(lambda: events(second)[:2] == ["escalation", "reminder"])
    assert second.requests[0].time - began >= 2
    alerts.ack("down", 1, by="Ana")
    time.sleep(0.5)  # One may have been on its way.
    told = events(receiver)
    assert told[0] == "firing" and set(told[1:]) == {"reminder"}
    assert len(told) <= time.time() - began + 1
    holds_for(lambda: events(receiver) == told, 2, "no reminder")

    alerts.resolve("down", 1)
    wait_for(lambda: events(receiver)[-1] == events(second)[-1] == "resolved")
    assert events(second).count("escalation") == 1


def test_a_step_that_waits_for_its_channel_is_cancelled_by_an_acknowledgement(site, second, sql):
    site.configure(ESCALATING.replace('"2s"', '"0.1s"'))
    site.activate()
    second.script(Answer(429, {"Retry-After": "2"}))
    alerts.send("down", 1, severity="P1")
    wait_for(lambda: sql("select 1 from onebeat_turns"))
    alerts.ack("down", 1, by="Ana")
    holds_for(lambda: not second.accepted, 3, "no escalation")


def test_an_acknowledgement_reaches_the_channels_that_ask_for_it(site, receiver, second):
    with Receiver() as paged:
        pager(site, paged)
        site.configure(
            f'[channels.asks]\ntype = "webhook"\nurl = "{second.url}/asks"\n'
            'events = ["alert.acknowledged"]',
            public_url="https://ops.example.com/onebeat/",
        )
        site.activate()
        fired = alerts.send("down", 1, severity="P0")
        alerts.ack("down", 1, by="Ana")
        [told] = second.wait_for_alerts(1, type="alert.acknowledged")
        assert told["by"] == "Ana"
        assert told["url"] == f"https://ops.example.com/onebeat/incidents/{fired.id}"
        wait_for(lambda: fired.id in [each["dedup_key"] for each in pages(paged, "acknowledge")])
        assert events(receiver) == ["firing"]


def test_a_silence_postpones_reminders_and_steps_and_drops_none(site, receiver, second):
    site.configure(ESCALATING)
    site.activate()
    alerts.send("down", 1, severity="P1")
    receiver.wait_for_alerts(1)
    quiet = silence(Matcher("kind", "down"), seconds=3)
    wait_for(lambda: events(second) == ["escalation"] and "reminder" in events(receiver))
    assert min(second.requests[0].time, receiver.requests[1].time) > quiet.ends_at - 0.1


def test_escalation_counts_from_when_a_held_alert_goes(any_site, receiver, second, sql):
    any_site.configure("""
        [[routes]]
        kind = "job_stuck"
        channels = "ops"
        escalate = [{ after = "1s", channels = "second" }]

        [[inhibits]]
        when = { kind = "database_down" }
        hold = { kind = "job_stuck" }
    """)
    any_site.activate()
    alerts.send_many([Alert("database_down", severity="P1"), Alert("job_stuck", severity="P1")])
    wait_for(lambda: sql("select 1 from onebeat_deliveries where state = 'held'"))
    time.sleep(1)
    alerts.resolve("database_down")
    wait_for(lambda: maintain() or "escalation" in events(second))
    [first] = [each for each in receiver.requests if b"job_stuck" in each.body]
    [step] = [each for each in second.requests if b"job_stuck" in each.body]
    assert step.time > first.time


def test_what_a_cause_held_goes_if_it_still_fires_when_that_ends(any_site, receiver, sql):
    any_site.configure("""
        [[inhibits]]
        when = { kind = "database_down" }
        hold = { kind = "job_*" }
        same = ["cluster"]
    """)
    any_site.activate()
    eu = {"cluster": "eu"}
    alerts.send_many([
        Alert("job_stuck", "stays", labels=eu),
        Alert("job_stuck", "recovers", labels=eu),
        Alert("job_stuck", "urgent", severity="P0", labels=eu),
        Alert("job_stuck", "elsewhere", labels={"cluster": "us"}),
        Alert("database_down", "cause", severity="P1", labels=eu),
    ])  # fmt: skip
    wait_for(lambda: not sql("select 1 from onebeat_deliveries where state = 'pending'"))
    assert sorted(each["subject"] for each in receiver.alerts()) == ["cause", "elsewhere", "urgent"]
    assert (
        "inhibited by database_down"
        in any_site.onebeat("why", "job_stuck", "--subject", "stays").stdout
    )
    maintain()
    assert not story(receiver, "stays")

    alerts.resolve("job_stuck", "recovers")
    alerts.resolve("database_down", "cause")
    wait_for(lambda: maintain() or story(receiver, "stays") == ["firing"])
    assert story(receiver, "recovers") == []


def test_the_end_of_a_silence_tells_of_what_nobody_will_raise_again(any_site, receiver):
    any_site.activate()
    quiet = silence(Matcher("kind", "disk"))
    alerts.send("disk", 1, "Disk 1 failed", severity="P1")
    alerts.send("disk", 2, "Disk 2 failed"), alerts.resolve("disk", 2)
    pipeline.admit([Alert("disk", 3, "Disk 3 failed")], standing=True)
    maintain()
    runtime.current().ledger.write(lambda db: silences.end(db, quiet.id, time.time() - 0.1))
    [summary] = wait_for(lambda: maintain() or receiver.alerts(reports.SILENCE_ENDED))
    assert summary["severity"] == "P1" and summary["body"].count("failed") == 1
    assert "Disk 1 failed" in summary["body"]
    holds_for(lambda: maintain() or len(receiver.requests) == 1, 1, "one summary")


def test_recurring_maintenance_holds_all_but_a_p0(site, sql):
    site.configure(
        '[[maintenance]]\ncron = "* * * * *"\nfor = "2m"\n'
        'kind = "service_*"\nseverity = ["P0", "P2"]'
    )
    site.activate()
    maintain()
    raised = [Alert("service_down", 1), Alert("service_down", 2, severity="P0"), Alert("disk")]
    assert [each.status for each in alerts.send_many(raised)] == [
        "silenced",
        "accepted",
        "accepted",
    ]


def test_a_heartbeat_is_never_sent(site, receiver, sql):
    site.configure("[kinds.pulse]\nheartbeat = true")
    site.activate()
    for kind in ("pulse", "Watchdog", "pulse"):
        assert alerts.send(kind, 1).status == "accepted"
    assert sql("select count(*) from onebeat_heartbeats") == [(2,)]
    assert not sql("select 1 from onebeat_alerts")


class Prometheus:
    """What the HTTP intake does for each post."""

    def fire(self, subject, starts_at, vouch=60, family=None):
        source = Source("prometheus", starts_at, time.time() + vouch, family)
        [outcome] = pipeline.admit([Alert("rule", subject, window=0.05)], True, lambda _: source)
        pipeline.outbox().observe({key_of("rule", subject): source})
        return outcome.status

    def end(self, subject, at=None):
        return pipeline.outbox().recover({key_of("rule", subject): at or time.time()})[0].status


@pytest.fixture
def prometheus(any_site):
    any_site.configure(flap_window="3s")
    any_site.activate()
    runtime.current().ledger.migrate(60)
    return Prometheus()


def test_a_sources_alert_is_sent_once_and_a_late_resolve_spares_a_later_one(prometheus, receiver):
    assert prometheus.fire("a", starts_at=100) == "accepted"
    time.sleep(0.1)
    assert prometheus.fire("a", starts_at=200) == "duplicate", "a restart changes startsAt"
    assert prometheus.end("a", at=150) == "duplicate"
    assert prometheus.end("a", at=250) == "accepted"
    assert prometheus.fire("a", starts_at=200) == "duplicate", "a repeat that was under way"
    wait_for(lambda: story(receiver) == ["firing", "resolved"])


def test_an_alert_ends_when_its_source_drops_it_but_not_when_that_is_silent(prometheus, receiver):
    prometheus.fire("a", 100, vouch=1)
    wait_for(lambda: incident("rule", "a").is_stale(time.time()))
    holds_for(lambda: maintain() or is_firing("rule", "a"), 1, "no recovery")
    wait_for(
        lambda: prometheus.fire("b", 100, vouch=2) and (maintain() or not is_firing("rule", "a"))
    )
    [resolve] = receiver.wait_for_alerts(1, type="alert.resolved")
    assert resolve["subject"] == "a" and "dropped" in resolve["note"]
    assert prometheus.fire("a", 100) == "accepted"


def test_a_change_of_severity_does_not_read_as_a_recovery(prometheus, receiver):
    prometheus.fire("warning", 100, family="disk")
    prometheus.fire("critical", 110, family="disk")
    prometheus.end("warning")
    assert (is_firing("rule", "warning"), is_firing("rule", "critical")) == (False, True)
    holds_for(lambda: "resolved" not in story(receiver), 0.5, "no resolve")
    prometheus.end("critical")
    wait_for(lambda: sorted(story(receiver)) == ["firing"] * 2 + ["resolved"] * 2)


def test_a_flapping_alert_stays_firing_until_it_has_been_clear_for_a_while(prometheus, receiver):
    for _ in range(10):
        prometheus.fire("a", time.time())
        prometheus.end("a")
    last_end = time.time()
    wait_for(lambda: maintain() or story(receiver) == ["firing", "resolved"] * 3)
    assert [each.get("note") for each in receiver.alerts()] == [None, None, "flapping"]
    assert receiver.requests[-1].time - last_end > 2.5
