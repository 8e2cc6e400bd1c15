"""In a backlog, what matters goes first, and what no longer matters does not go."""

import time

import pytest

import alerts
from alerts import Alert, pipeline, reports
from alerts.alert import key_of
from alerts.silences import Matcher
from tests.alerts.stories import pager, pages, silence, story
from tests.rig import Answer, Receiver, holds_for, wait_for

FLOOD = 5000
BY_STATE = "select state, count(*) from onebeat_deliveries where kind = 'noise' group by state"


@pytest.fixture
def flooded(any_site, receiver, patient):
    """Thousands of P1 alerts of one kind wait for PagerDuty, which takes two a second."""
    any_site.configure(webhook_url=None)
    pager(any_site, receiver)
    any_site.activate()
    alerts.send_many(Alert("noise", n, severity="P1") for n in range(FLOOD))
    wait_for(lambda: pages(receiver))
    return any_site


def kinds(receiver):
    return [each["payload"]["class"] for each in pages(receiver)]


def test_another_kind_goes_next_and_a_lesser_one_waits(flooded, receiver):
    alerts.send("lesser", severity="P2")
    for kind in ("a_real_page", "z_real_page"):
        alerts.send(kind, severity="P1")
        before = len(receiver.requests)
        wait_for(lambda kind=kind: kind in kinds(receiver))
        assert kinds(receiver).index(kind) <= before + 1, "only one in flight may go first"
    assert "lesser" not in kinds(receiver)


def test_a_silence_cancels_what_waits_and_frees_its_windows(flooded, receiver, sql):
    quiet = silence(Matcher("kind", "noise"))
    wait_for(lambda: "pending" not in dict(sql(BY_STATE)), 60)
    assert dict(sql(BY_STATE))["cancelled"] == FLOOD - len(pages(receiver)) > FLOOD - 20
    told = flooded.onebeat("why", "noise", "--subject", FLOOD - 1).stdout
    assert "cancelled" in told and quiet.id in told

    sql("delete from onebeat_silences")
    flooded.worker()
    wait_for(lambda: alerts.send("noise", FLOOD - 1, severity="P1").status == "accepted", 60)
    assert alerts.send("noise", 0, severity="P1").status == "duplicate"


def test_a_backlog_that_is_resolved_while_it_waits_is_one_summary(flooded, receiver, sql):
    pipeline.resolve_keys(key_of("noise", n) for n in range(FLOOD))
    flooded.worker()
    wait_for(lambda: not sql("select 1 from onebeat_deliveries where state = 'pending'"), 90)
    sent = kinds(receiver).count("noise")
    assert kinds(receiver).count(reports.SKIPPED) == 1
    assert f"{FLOOD - sent:,} alerts were resolved" in str(pages(receiver))
    assert len(pages(receiver, "resolve")) >= sent


def test_with_no_backlog_a_brief_alert_and_its_resolve_both_arrive(site, redis_server, receiver):
    site.configure(webhook_url=None)
    pager(site, receiver)
    site.worker()
    site.activate()
    receiver.script(Answer(429, {"Retry-After": "3"}))
    alerts.send("first")
    alerts.send("brief", 1)
    alerts.resolve("brief", 1)
    wait_for(lambda: pages(receiver, "resolve"))
    assert sorted(kinds(receiver)) == ["brief", "first"]


def test_a_resolve_is_muted_only_where_its_alert_was_never_tried(site, receiver, sql, states):
    site.activate()
    receiver.script(Answer(429, {"Retry-After": "3"}))
    alerts.send("disk", "tried")
    wait_for(lambda: sql("select 1 from onebeat_turns"))
    alerts.send("disk", "untried")
    alerts.resolve("disk", "tried"), alerts.resolve("disk", "untried")
    silence(Matcher("kind", "disk"))
    wait_for(lambda: "pending" not in states())
    assert (story(receiver, "tried"), story(receiver, "untried")) == (["resolved"], [])


def test_p0s_of_one_key_that_wait_together_are_one_incident(
    any_site, receiver, second, sql, patient
):
    any_site.configure(webhook_url=None)
    pager(any_site, receiver)
    any_site.activate()
    receiver.script(Answer(hang=True, status=429, headers={"Retry-After": "600"}))
    alerts.send("first", severity="P0")
    wait_for(lambda: receiver.requests)
    receiver.release()
    wait_for(lambda: sql("select 1 from onebeat_turns where retry_at > 0"))
    for _ in range(100):
        alerts.send("storm", "db", severity="P0")
    alerts.send("other", severity="P0")
    assert len(second.wait_for_alerts(100, "storm")) == 100, "a webhook gets every one"

    sql("update onebeat_turns set retry_at = 0, next_at = 0")
    any_site.activate()  # A new dispatcher, which has not been told to wait.
    alerts.resolve("storm", "db")
    wait_for(lambda: pages(receiver, "resolve") and "other" in kinds(receiver))
    (storm,) = [each for each in pages(receiver) if each["payload"]["class"] == "storm"]
    assert "100" in str(storm["payload"])
    wait_for(
        lambda: storm["dedup_key"] in [each["dedup_key"] for each in pages(receiver, "resolve")]
    )
    holds_for(lambda: len(pages(receiver, "resolve")) < 10, 1, "no resolve for each merged alert")

    alerts.send("storm", "db", severity="P0")
    wait_for(lambda: kinds(receiver).count("storm") == 2)
    assert pages(receiver)[-1]["dedup_key"] != storm["dedup_key"]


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
