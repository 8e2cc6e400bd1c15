"""One meaning of "firing", one true count, and a reason for each decision."""

import sys
import time

import pytest

import alerts
from alerts import pipeline
from alerts.alert import Alert, key_of
from alerts.incidents import Source
from benchmarks.operations import fill
from onebeat import runtime
from onebeat_ops import answers
from onebeat_ops.answers import Search, paging
from tests.alerts.stories import maintain
from tests.rig import Answer, Receiver, wait_for


@pytest.fixture
def current(any_site):
    any_site.activate()
    return runtime.current()


def why(kind, subject):
    return answers.timeline(runtime.current(), key_of(kind, subject), 50)


def told(kind, subject, *words):
    """The timeline, once it has each of these events."""

    def ready():
        maintain()
        story = why(kind, subject)
        return set(words) <= {event.what for event in story.events} and story

    return wait_for(ready, what=f"the events {words}")


def reached(kind, subject):
    return {d.channel for d in why(kind, subject).incident.deliveries if d.state == "delivered"}


def post(subject, lasts=60, starts_at=None):
    source = Source("prometheus", starts_at or time.time() - 1, time.time() + lasts)
    pipeline.admit([Alert("Down", subject)], standing=True, source_of=lambda _: source)
    pipeline.outbox().observe({key_of("Down", subject): source})


def test_an_incident_has_one_count_in_the_list_and_in_its_story(current, redis_server):
    for _ in range(25):
        alerts.send("fire", 1, severity="P0", window=0.01)
    for _ in range(7):
        alerts.send("disk", 1, severity="P1")
    maintain()
    redis_server.kill()
    for _ in range(7):
        alerts.send("disk", 1, severity="P1")
    fire, disk = answers.firing(current).alerts
    assert (fire.times, disk.times) == (25, 14)
    assert fire.opened_at < fire.seen_at == fire.accepted_at
    assert (why("fire", 1).incident.times, why("disk", 1).incident.times) == (25, 14)
    assert why("fire", 1).state == "firing"
    assert answers.incident(current, fire.id).incident_id == fire.incident_id != fire.id


def test_acknowledged_stale_and_flapping_are_firing_and_say_so(site):
    site.activate()
    current = runtime.current()
    post("stale", lasts=0.01)
    for _ in range(3):
        post("flapping", starts_at=time.time())
        pipeline.outbox().recover({key_of("Down", "flapping"): time.time()})
    alerts.send("Down", "acknowledged")
    alerts.ack("Down", "acknowledged", by="on-call")
    firing = answers.firing(current)
    assert firing.by_state == {"acknowledged": 1, "stale": 1, "flapping": 1}
    for each in firing.alerts:
        assert each.marks == [each.subject] and each.subject in why("Down", each.subject).summary
        assert answers.search(current, Search(each.subject)).rows[0].key == each.key
    assert len(answers.search(current, Search("closed")).rows) == 2


def test_why_tells_of_the_group_the_reminder_the_step_and_the_acknowledgement(site):
    site.configure("""
        [channels.second]
        type = "console"
        [[routes]]
        channels = "ops"
        group_by = ["kind"]
        group_wait = "1s"
        group_interval = "1s"
        remind = "1s"
        escalate = [{ after = "1s", channels = "second" }]
    """)
    site.activate()
    alerts.send_many(Alert("down", subject, severity="P1") for subject in (1, 2))
    told("down", 2, "accepted", "grouped", "reminded", "escalated", "delivered")
    wait_for(lambda: reached("down", 2) == {"ops", "second"})
    story = why("down", 2)
    assert story.incident.marks == ["escalated"] and "not routed" not in story.summary
    alerts.ack("down", 1, by="on-call")
    assert "on-call has acknowledged it" in told("down", 2, "acknowledged").summary
    alerts.send("down", 3, severity="P1")
    assert "on-call has acknowledged it" in why("down", 3).summary
    assert wait_for(lambda: maintain() or reached("down", 3)) == {"ops"}
    for subject in (1, 2, 3):
        alerts.resolve("down", subject)
    wait_for(lambda: maintain() or "whole group" in str(why("down", 2).events))
    assert "grouped" in [event.what for event in why("down", 2).events]


def test_why_says_that_an_alert_waits_for_its_group(site):
    site.configure('[[routes]]\nchannels = "ops"\ngroup_by = ["kind"]\ngroup_wait = "1h"')
    site.activate()
    alerts.send("down", 1)
    assert "waits for the next message of its group" in why("down", 1).summary


def test_a_channel_that_an_escalation_reached_counts_as_told(any_site):
    any_site.configure("""
        [channels.second]
        type = "console"
        [[routes]]
        channels = "ops"
        escalate = [{ after = "0.1s", channels = "second" }]
    """)
    any_site.activate()
    alerts.send("down", 1, severity="P1")
    wait_for(lambda: maintain() or reached("down", 1) == {"ops", "second"})
    assert "escalated" in why("down", 1).summary and "not routed" not in why("down", 1).summary


def test_reminders_do_not_crowd_out_how_an_incident_began(site):
    site.configure('[[routes]]\nchannels = "ops"\nremind = "1s"')
    site.activate()
    alerts.send("down", 1, severity="P1")
    told("down", 1, "reminded")
    story = answers.timeline(runtime.current(), key_of("down", 1), limit=1)
    assert story.has_earlier and story.events[0].what == "accepted"


def test_why_names_what_inhibits_an_alert_and_a_source_that_dropped_one(site):
    site.configure('[[inhibits]]\nwhen = { kind = "db" }\nhold = { kind = "check" }')
    site.activate()
    alerts.send("db", 1, "The database is down")
    alerts.send("check", 1)
    story = told("check", 1, "held")
    assert "inhibited while db fires" in story.summary and "on hold for ops" in story.summary
    assert [d.kind for d in answers.undelivered(runtime.current(), "held").rows] == ["check"]

    post("deleted", lasts=0.5)
    wait_for(lambda: post("other") or maintain() or why("Down", "deleted").state == "resolved")
    assert why("Down", "deleted").summary.startswith("Dropped")


def test_paging_and_search_reach_every_incident_and_failed_delivery(current, monkeypatch):
    monkeypatch.setattr(paging, "MOST_SCANNED", 70)
    fill(current, 201)
    alerts.send("fire", "100%_", severity="P0")

    def subjects(ask):
        pages = [ask("")]
        while pages[-1].after:
            pages.append(ask(pages[-1].after))
        return [row.subject for page in pages for row in page.rows]

    def found(*state, **wanted):
        return subjects(lambda at: answers.search(current, Search(*state, **wanted), at, 30))

    assert found() == found("all") == ["100%_", *map(str, range(201, 0, -1))]
    assert found(text="BUILDER 7 look") == [str(n) for n in range(201, 0, -1) if "7" in str(n)]
    assert found(text="%_") == found(severity="P0") == ["100%_"]
    assert found(kind="job_stuck") == [str(n) for n in range(20, 0, -1)]
    assert found(kind="low_credits", subject="21") == found(subject="21") == ["21"]
    assert answers.search(current, Search(text="job_stuck")).is_cut
    failed = subjects(lambda at: answers.undelivered(current, "failed", after=at, limit=7))
    assert failed == [str(n) for n in range(192, 0, -10)]
    alerts.resolve("low_credits", 122)
    with_12 = subjects(lambda at: answers.undelivered(current, "failed", text="12", after=at))
    assert with_12 == ["112", "12"]
    with pytest.raises(ValueError, match="names no page"):
        answers.search(current, Search(), "nonsense")


def test_every_channel_with_a_failure_is_failing_until_its_alerts_are_resolved(site, receiver):
    with Receiver() as other:
        site.configure(
            f'[channels.other]\ntype = "webhook"\nurl = "{other.url}"\n'
            '[channels.log]\ntype = "console"\n'
            '[[routes]]\nkind = "old"\nchannels = "ops"\n'
            '[[routes]]\nkind = "new"\nchannels = "other"',
            default_channels=["log"],
        )
        site.activate()
        current = runtime.current()
        receiver.answer = other.answer = Answer(410)
        for kind, count, total in (("old", 8, 8), ("new", 36, 44)):
            alerts.send_many(Alert(kind, subject) for subject in range(count))
            wait_for(lambda total=total: answers.failed(current).count.number == total)
        assert answers.status(current, 5).failing == ["ops", "other"]
        for subject in range(8):
            alerts.resolve("old", subject)
        status = answers.status(current, 5)
        assert status.failing == ["other"] and "ops" not in str(status.problems)


def test_a_report_counts_a_span_whatever_the_size_of_its_steps(current, monkeypatch):
    monkeypatch.setattr(sys.modules["onebeat_ops.answers.report"], "STEP", 40)
    fill(current, 100)
    began = time.time()
    alerts.send("fire", 1, severity="P0")
    alerts.send("fire", 1, severity="P0")
    alerts.ack("fire", 1)
    report = answers.report(current, began - 86400)
    assert [(k.kind, k.alerts, k.incidents, k.acknowledged) for k in report.kinds] == [
        ("low_credits", 90, 90, 0), ("job_stuck", 10, 10, 0), ("fire", 2, 1, 1),
    ]  # fmt: skip
    assert sum(k.repeats for k in report.kinds) == sum(n % 7 for n in range(1, 101))
    assert 0 < report.time_to_acknowledge < time.time() - began
    assert all(sum(k.over_time.values()) == k.alerts for k in report.kinds)
    brief = answers.report(current, began - 86400, brief=True)
    assert brief.alerts_since > brief.since and sum(k.alerts for k in brief.kinds) == 39


def test_a_label_is_found_as_it_is_shown(current):
    for team in ("a", "ab", "é"):
        alerts.send("disk", len(team.encode()) + ord(team[0]), labels={"team": team})
    for text, team in (("team=a", "a"), ("team=é", "é"), ("é", "é")):
        found = answers.search(current, Search(text=text)).rows
        assert [each.labels["team"] for each in found] == [team]


def test_a_delivery_that_fails_while_it_is_counted_is_counted_once(site, monkeypatch):
    site.activate()
    current, module = runtime.current(), sys.modules["onebeat_ops.answers.backlog"]
    fill(current, 10)
    give_up = (
        "update onebeat_deliveries set state = 'failed', finished_at = 1 where state = 'pending'"
    )

    def failed(*arguments):
        current.ledger.write(lambda db: db.exec_driver_sql(give_up).close())
        return answers.failed(*arguments)

    monkeypatch.setattr(module, "failed", failed)
    status = answers.status(current)
    assert (status.backlog[0].waiting.number, status.failed.count.number) == (0, 2)
