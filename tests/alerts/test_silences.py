"""Matching silences is quick, whatever their patterns and however many there are."""

import time

import pytest

import alerts
from alerts import Alert, silences
from alerts.silences import Matcher, Silence
from alerts.store.silences import save
from onebeat import runtime
from tests.alerts.stories import silence


def test_a_pattern_that_would_backtrack_for_ever_is_matched(site):
    site.activate()
    silence(Matcher("host", r"(\w+[-.]?)+\.staging", regex=True))
    hosts = ["a" * 40 + ".production", "web-1.staging"]
    outcomes = alerts.send_many(Alert("down", host, labels={"host": host}) for host in hosts)
    assert [each.status for each in outcomes] == ["accepted", "silenced"]


@pytest.mark.parametrize("pattern", ["(", "(?!a)b", r"(a)\1"])
def test_a_pattern_that_re2_lacks_is_refused_and_if_stored_holds_nothing(site, pattern):
    matchers = (Matcher("kind", pattern, regex=True, equal=False),)
    with pytest.raises(ValueError, match="is not a regular expression"):
        silences.new(matchers, "reason", "", 0, 1)
    site.activate()
    stored = Silence("old", matchers, "reason", "", 0, time.time() + 60)
    runtime.current().ledger.write(lambda db: save(db, stored))
    assert alerts.send("b").status == "accepted"


def test_1000_silences_and_a_batch_of_500_are_no_outage(any_site):
    any_site.activate()
    now, ledger = time.time(), runtime.current().ledger
    conditions = [[Matcher("kind", "disk"), Matcher("subject", str(n))] for n in range(0, 2000, 2)]
    many = [silences.new(each, "reason", "", now - 1, now + 600) for each in conditions]
    ledger.write(lambda db: [save(db, each) for each in many], 60)
    outcomes = alerts.send_many(Alert("disk", n) for n in range(500))
    assert [each.status for each in outcomes] == ["silenced", "accepted"] * 250
