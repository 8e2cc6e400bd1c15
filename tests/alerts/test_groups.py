"""Alerts with one cause are one message, and one incident in a pager."""

import time

import alerts
from alerts import Alert
from alerts.silences import Matcher
from tests.alerts.stories import events, incident, pager, pages, silence
from tests.rig import holds_for, wait_for

ROUTE = """
    [[routes]]
    channels = "{}"
    group_by = ["kind", "cluster"]
    group_wait = "0.5s"
    group_interval = "2s"
"""


def down(instances, cluster="eu", severity="P1"):
    labels = {"cluster": cluster}
    alerts.send_many(
        Alert("down", n, f"{n} is down", "", severity, None, labels) for n in instances
    )


def test_a_group_is_one_incident_that_grows_and_resolves_with_its_last_member(any_site, receiver):
    pager(any_site, receiver)
    any_site.configure(ROUTE.format("pager"), webhook_url=None)
    any_site.activate()
    down(range(30))
    [first] = wait_for(lambda: pages(receiver))
    assert "30 alerts: down (eu)" in first["payload"]["summary"]

    down(range(30, 35))
    wait_for(lambda: len(pages(receiver)) == 2)
    assert "35 alerts" in pages(receiver)[1]["payload"]["summary"]
    assert pages(receiver)[1]["dedup_key"] == first["dedup_key"]
    assert receiver.requests[1].time - receiver.requests[0].time > 1.5

    assert [alerts.resolve("down", n).status for n in range(34)] == ["accepted"] * 34
    holds_for(lambda: len(receiver.requests) == 2, 1, "no resolve while one member fires")
    alerts.resolve("down", 34)
    wait_for(
        lambda: first["dedup_key"] in [each["dedup_key"] for each in pages(receiver, "resolve")]
    )
    assert len(pages(receiver)) == 2


def test_a_p0_waits_for_no_group_and_other_values_are_another_group(site, receiver):
    site.configure(ROUTE.format("ops").replace("0.5s", "2s"))
    site.activate()
    down("ab"), down("cd", "us"), down("e", severity="P0")
    titles = [each["title"] for each in receiver.wait_for_alerts(3)]
    assert titles[0] == "e is down"
    assert sorted(titles[1:]) == ["2 alerts: down (eu)", "2 alerts: down (us)"]


def test_a_brief_member_is_still_named_and_a_silenced_one_is_not(site, receiver):
    site.configure(ROUTE.format("ops").replace("0.5s", "3s"))
    site.activate()
    down("abc")
    silence(Matcher("subject", "c"))
    for subject in "abc":
        alerts.resolve("down", subject)
    wait_for(lambda: events(receiver) == ["firing", "resolved"])
    assert receiver.alerts()[0]["body"] == "[P1] a is down (over)\n[P1] b is down (over)"
    assert receiver.alerts()[0]["severity"] == "P3"


def test_a_group_escalates_once_and_is_acknowledged_through_any_member(site, receiver, second):
    follow = 'remind = "1s"\nescalate = [{ after = "0.5s", channels = "second" }]'
    site.configure(ROUTE.format("ops")), site.configure(follow)
    site.activate()
    down(range(5))
    wait_for(lambda: events(second) == ["escalation"])
    alerts.ack("down", 3, by="Ana")
    assert incident("down", 0).acked_by == "Ana"
    time.sleep(0.5)  # A reminder may have been on its way.
    before = len(events(receiver))

    down([5])
    wait_for(lambda: events(receiver)[before:] == ["update"])
    holds_for(
        lambda: events(receiver)[before:] == ["update"], 1.5, "the new member to be taken too"
    )
    assert events(second).count("escalation") == 1
    assert incident("down", 5).acked_by == "Ana"


def test_a_member_that_is_worse_than_its_group_needs_an_answer_of_its_own(
    any_site, receiver, second
):
    any_site.configure(ROUTE.format("ops").replace("0.5s", "3s"))
    any_site.configure('escalate = [{ after = "0.5s", channels = "second" }]')
    any_site.activate()
    down("ab", severity="P2"), down("c")
    alerts.ack("down", "a", by="on-call")
    assert [incident("down", each).acked_by for each in "abc"] == ["on-call", "on-call", None]
    wait_for(lambda: "escalation" in events(second))


def test_with_the_ledger_down_a_grouped_alert_goes_by_itself(site, receiver):
    site.configure(ROUTE.format("ops"), database_url="postgresql://me@127.0.0.1:1/ledger")
    site.activate()
    down("ab")
    assert sorted(each["subject"] for each in receiver.wait_for_alerts(2)) == ["a", "b"]
