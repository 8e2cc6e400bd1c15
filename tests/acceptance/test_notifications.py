"""What people are told, in the situations of Alertmanager's acceptance tests.

A comment names the scenario there. docs/prometheus.md lists where Onebeat differs on purpose.
"""

import time

import pytest

from tests.acceptance.deployment import deployed
from tests.ops.serving import posted
from tests.rig import Answer, holds_for, wait_for, wait_until_ready

SETTINGS = """
[channels.other]
type = "webhook"
url = "RECEIVER/other"
timeout = "1s"

[kinds.Untimed]
window = "3s"

[[routes]]
labels = { case = ["repeat", "merge", "inhibit", "together", "silence", "unsilence"] }
channels = "ops"
group_by = ["case"]
group_wait = "1s"
group_interval = "1s"
remind = "1s"

[[routes]]
labels = { case = ["batch", "retry"] }
channels = ["ops", "other"]
group_by = ["case"]
group_wait = "2s"
group_interval = "3s"
remind = "5s"

[[routes]]
labels = { case = ["partly", "restart", "three", "one"] }
channels = "ops"
group_by = ["case", "kind"]
group_wait = "1s"
group_interval = "1s"

[[routes]]
labels = { "team🙂" = "Σ" }
channels = "other"
group_by = ["team🙂"]
group_wait = 0

[[routes]]
labels = { case = "timeout" }
channels = "other"

[[inhibits]]
when = { kind = "ZoneDown" }
hold = { kind = "HostDown" }
same = ["case", "zone"]

[[inhibits]]
when = {}
hold = {}
"""


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with deployed(tmp_path_factory.mktemp("notifications"), SETTINGS, servers=3) as running:
        yield running


def test_a_group_is_sent_then_reminded_of_then_resolved(case):  # Repeat
    it = case("repeat")
    it.post(alert := it.alert("a"))
    assert it.wait_for("reminder", "a") - it.began >= 2
    it.resolve(alert)
    it.wait_for("resolved", "a")
    holds_for(
        lambda: it.changes() == [("firing", "a"), ("reminder", "a"), ("resolved", "a")], seconds=1.5
    )


@pytest.mark.parametrize("has_end", [False, True])  # MergeAlerts, MergeAlertsWithEndsAt
def test_posts_of_the_same_labels_are_one_incident_that_keeps_its_first_words(case, has_end):
    it, kind = case("merge"), f"Merged{has_end}"
    before = len(it.changes())

    def version(summary, start):
        return it.alert(summary, kind, it.began + start) | ({} if has_end else {"endsAt": None})

    assert it.post(version("first", -5), version("first", -6)) == {"accepted": 1, "duplicate": 1}
    assert it.post(latest := version("second", -4)) == {"duplicate": 1}
    it.wait_for("reminder", "first")
    assert [it.resolve(latest), it.resolve(latest)] == [{"resolved": 1}, {"duplicate": 1}]
    it.wait_for("resolved", "first")
    it.post(version("again", time.time() - it.began))
    it.wait_for("reminder", "again")
    it.resolve(version("again", 0))
    it.wait_for("resolved", "again")
    assert [event for event, _ in it.changes()[before:]] == ["firing", "reminder", "resolved"] * 2


def test_later_members_wait_for_the_groups_interval_and_then_for_its_reminder(case):  # Batching
    it = case("batch")
    it.post(it.alert("a"))
    it.post(it.alert("e"))
    assert it.wait_for("firing", "a e") - it.began >= 2
    it.post(*map(it.alert, "bcd"))
    assert it.wait_for("update", "a b c d e") - it.began >= 2 + 3
    assert it.wait_for("reminder", "a b c d e") - it.began >= 2 + 3 + 5
    assert len(it.told()) == 3


def test_a_channel_that_fails_is_tried_again_and_the_other_gets_no_copy(case, deployment):  # Retry
    it = case("retry")
    deployment.answers["/other", "retry"] = Answer(500)
    it.post(it.alert("a"))
    wait_for(lambda: len(it.requests("/other")) >= 2)
    del deployment.answers["/other", "retry"]
    for path in ("/", "/other"):
        it.wait_for("reminder", "a", path)
        assert it.changes(path) == [("firing", "a"), ("reminder", "a")]


def test_a_webhook_that_takes_too_long_is_tried_again(case, deployment):  # WebhookTimeout
    it = case("timeout")
    deployment.answers["/other", "timeout"] = Answer(500, hang=True)
    it.post(it.alert("a"))
    wait_for(lambda: it.requests("/other"))
    time.sleep(0.1)
    del deployment.answers["/other", "timeout"]
    it.wait_for("firing", "a", "/other")
    assert [request.status for request in it.requests("/other")] == [None, 200]


def test_an_alert_with_no_times_runs_out_and_no_recovery_is_claimed(case):  # Resolved
    it = case("untimed")
    it.post(posted("Untimed", annotations={"summary": "a"}, case="untimed"))
    it.wait_for("firing", "a")
    wait_for(lambda: not it.listed())
    holds_for(lambda: it.told() == [("firing", "a")], 1)


def test_a_group_resolves_with_its_last_member_and_no_sooner(case):  # ResolvedFilter
    it = case("partly")
    a, b, c = (it.alert(name, "Disk", host=name) for name in "abc")
    it.post(a, b)
    it.wait_for("firing", "a b")
    it.resolve(a)
    it.post(c)
    it.wait_for("update", "b c")
    it.resolve(b)
    holds_for(lambda: len(it.told()) == 2, 1.5)
    it.resolve(c)
    it.wait_for("resolved", "b c")
    assert len(it.told()) == 3


def test_an_effect_is_left_out_while_its_cause_fires(case):  # Inhibiting, EmptyInhibitionRule
    it = case("inhibit")
    hosts = [it.alert(f"host-{zone}", "HostDown", zone=zone) for zone in ("eu", "us")]
    it.post(it.alert("disk", zone="eu"), *hosts)
    it.wait_for("reminder", "disk host-eu host-us")
    it.post(cause := it.alert("zone-eu", "ZoneDown", zone="eu"))
    it.wait_for("reminder", "disk host-us zone-eu")
    wait_for(lambda: ("update", "disk host-us zone-eu") in it.told())  # It may follow a reminder.
    it.resolve(cause)
    it.wait_for("reminder", "disk host-eu host-us")


def test_an_effect_that_ends_with_its_cause_is_never_sent(case):  # AlwaysInhibiting
    it = case("together")
    both = it.alert("host", "HostDown", zone="eu"), it.alert("zone", "ZoneDown", zone="eu")
    it.post(*both)
    it.wait_for("reminder", "zone")
    it.resolve(*reversed(both))
    it.wait_for("resolved", "zone")
    holds_for(lambda: {names for _, names in it.told()} == {"zone"}, 1.5)


def test_a_silence_leaves_its_alerts_out_from_its_start_to_its_end(case):  # Silencing
    it = case("silence")
    it.post(it.alert("a"), it.alert("b"))
    it.wait_for("reminder", "a b")
    asked_at = time.time()
    it.silence(seconds=4, after=0.5, alertname="a")
    assert it.wait_for("reminder", "b") - asked_at >= 0.5
    assert it.wait_for("reminder", "a b") - asked_at >= 4.5


def test_what_a_silence_held_goes_once_it_is_deleted(case):  # SilenceDelete
    it = case("unsilence")
    it.post(it.alert("a"), it.alert("b"))
    silence = it.silence(regex=True, alertname=".+")
    holds_for(lambda: not it.told(), 2.5)
    it.end_silence(silence)
    wait_for(it.told)
    assert it.told()[0] == ("firing", "a b")


def test_three_replicas_tell_what_one_would(case):  # ClusterDeduplication, ClusterVSInstance
    three, one = case("three"), case("one")
    for name in "abcde":
        three.post(three.alert(name))
        one.server.post(one.alert(name))
    expected = [("firing", name) for name in "abcde"]
    wait_for(lambda: len(three.told() + one.told()) >= 10)
    holds_for(lambda: sorted(three.told()) == sorted(one.told()) == expected, 1.5)


def test_a_route_may_name_any_label(case):  # SendAlertsToUTF8Route
    it = case("unicode")
    it.post(it.alert("a", **{"team🙂": "Σ"}))
    it.wait_for("firing", "a", "/other")
    assert it.requests("/other")[0].json["data"]["subject"] == "team🙂=Σ"
    assert not it.told()


def test_a_restart_repeats_nothing_and_keeps_the_group(case, deployment):  # Reload
    it = case("restart")
    it.post(it.alert("x", "Kept", host="x"))
    it.wait_for("firing", "x")
    deployment.worker.stop()
    wait_until_ready(deployment.worker.start())
    it.post(it.alert("x", "Kept", host="x"), it.alert("y", "Kept", host="y"))
    it.wait_for("update", "x y")
    assert it.told().count(("firing", "x")) == 1
