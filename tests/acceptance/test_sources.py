"""What becomes of an alert as its Prometheus restarts, changes its rules, or falls silent."""

import contextlib
import sqlite3
import time

import pytest

from tests.acceptance.deployment import deployed
from tests.ops.serving import posted
from tests.rig import Answer, holds_for, wait_for


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    folder, brief = tmp_path_factory.mktemp("sources"), '[kinds.Down]\nwindow = "0.1s"'
    with deployed(folder, brief, servers=2, flap_window="5s") as running:
        yield running


def test_a_restart_of_prometheus_keeps_the_same_incidents(case):
    it, hosts = case("restart"), [f"host{number:02}" for number in range(32)]
    assert it.post(*(it.alert(host, "Down", host=host) for host in hosts)) == {"accepted": 32}
    wait_for(lambda: len(it.told()) == 32)
    time.sleep(0.1)  # So that no window is what holds them.
    again = [it.alert(host, "Down", time.time(), host=host) for host in hosts]
    assert (it.post(*again), it.listed()) == ({"duplicate": 32}, hosts)
    assert it.resolve(*again) == {"resolved": 32}
    wait_for(lambda: len(it.told()) == 64)
    assert sorted(it.told()) == [(e, host) for e in ("firing", "resolved") for host in hosts]


def test_a_deleted_rule_is_stale_until_its_source_is_heard_without_it(case):
    it, other = case("deleted"), case("elsewhere")
    it.post(it.alert("gone", end=time.time() + 3))

    def go_on(source):
        source.post(source.alert("Watchdog", end=time.time() + 8))
        time.sleep(0.2)
        return True

    wait_for(lambda: go_on(other) and "stale" in it.get("alerts")[0]["annotations"])
    holds_for(lambda: go_on(other) and it.listed() == ["gone"], 2, "silence is no recovery")
    wait_for(lambda: go_on(it) and not it.listed())
    it.wait_for("resolved", "gone")
    assert "dropped" in it.requests()[-1].json["data"]["note"]


def test_a_change_of_severity_is_no_recovery_in_whichever_order_it_is_posted(case):
    it = case("severity")
    it.post(it.alert("85%", "Disk", severity="warning"))
    it.wait_for("firing", "85%")
    over = it.alert("85%", "Disk", end=time.time(), severity="warning")
    for _ in range(2):
        it.post(over, critical := it.alert("95%", "Disk", severity="critical"))
    it.wait_for("firing", "95%")
    holds_for(lambda: len(it.told()) == 2, 1, "no resolve")
    assert it.listed() == ["95%"]
    it.resolve(critical)
    wait_for(lambda: sorted(it.told()[2:]) == [("resolved", "85%"), ("resolved", "95%")])


def test_a_flapping_rule_stays_firing_until_it_has_been_clear_for_a_while(case):
    it = case("flapping")
    for _ in range(8):
        it.post(alert := it.alert("a", start=time.time()))
        cleared_at = time.time()
        it.resolve(alert)
    wait_for(lambda: len(it.told()) >= 6)
    assert it.told() == [("firing", "a"), ("resolved", "a")] * 3
    assert it.requests()[4].json["data"]["note"] == "flapping"
    assert it.requests()[5].time - cleared_at >= 5


def test_a_resolved_heartbeat_is_still_expected(case, deployment):
    it = case("heartbeat")
    it.post(alert := it.alert("Watchdog"))
    it.resolve(alert)
    with contextlib.closing(sqlite3.connect(deployment.site.folder.parent / "ledger.db")) as db:
        assert ("case=heartbeat",) in db.execute("select subject from onebeat_heartbeats")
    assert not it.told() and not it.listed()


def test_an_alert_that_failed_everywhere_goes_when_it_is_posted_after_the_repair(case, deployment):
    it = case("repair")
    deployment.answers["/", "repair"] = Answer(410)
    it.post(it.alert("a"))
    wait_for(lambda: [request.status for request in it.requests()] == [410])
    del deployment.answers["/", "repair"]
    wait_for(lambda: it.post(it.alert("a")) and it.told())
    holds_for(lambda: it.post(it.alert("a")) and it.told() == [("firing", "a")], 1)


def test_at_the_end_of_a_silence_only_what_still_fires_is_sent(case):
    it = case("silence")
    silence = it.silence()
    untimed = posted("untimed", annotations={"summary": "untimed"}, case="silence")
    it.post(it.alert("stays"), over := it.alert("over"), untimed)
    assert it.listed(active="false") == ["over", "stays", "untimed"]
    holds_for(lambda: not it.told(), 1)
    it.resolve(over, untimed)
    assert it.listed() == ["stays"]
    it.end_silence(silence)
    it.wait_for("firing", "stays")
    holds_for(lambda: len(it.told()) == 1, 1)


def test_an_alert_with_only_an_end_can_fire_again(case):
    it = case("no-start")
    for _ in range(2):
        assert it.post(alert := it.alert("a") | {"startsAt": None}) == {"accepted": 1}
        assert it.resolve(alert) == {"resolved": 1}
