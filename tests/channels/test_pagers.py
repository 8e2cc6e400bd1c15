"""Pagers open, acknowledge and end the right incidents, against a local stand-in."""

import subprocess
import sys
from hashlib import sha256
from urllib.parse import parse_qs

import pytest
import requests
from apprise.plugins import jira, opsgenie

from alerts.channels import ChannelError, apprise
from tests.channels.samples import load, message, pointed_at
from tests.rig import Answer, Site
from tests.rig.release import ROOT, released

P0 = message(id="first", severity="P0")


class PagerDuty:
    """Merges a trigger into the open incident with its key, and pages only for a new one."""

    def __init__(self):
        self.incidents, self.pages = {}, []

    def __call__(self, request):
        action, key = request.json["event_action"], request.json["dedup_key"]
        assert len(key) <= 255
        if action == "trigger" and key not in self.incidents:
            self.incidents[key] = "triggered"
            self.pages.append(request.json["payload"]["severity"])
        elif action == "acknowledge" and key in self.incidents:
            self.incidents[key] = "acknowledged"
        elif action == "resolve":
            self.incidents.pop(key, None)
        return Answer(202)


@pytest.fixture
def pagerduty(receiver):
    receiver.answer = PagerDuty()
    return receiver.answer


@pytest.fixture
def send(receiver):
    """Each message goes through a new channel, as it would from another process."""
    return lambda **changes: pointed_at(receiver, "pagerduty").deliver([message(**changes)])


def test_repeats_merge_each_p0_pages_and_a_resolve_ends_all(pagerduty, send):
    for id, severity in zip("abcd", ["P2", "P2", "P0", "P0"], strict=True):
        send(id=id, severity=severity, key="k" * 1000)
    assert pagerduty.pages == ["warning", "critical", "critical"]
    send(resolved=True, closes=("c", "d"), key="k" * 1000)
    assert not pagerduty.incidents


def test_a_rise_pages_although_the_milder_incident_was_acknowledged(pagerduty, send):
    send(severity="P3")
    send(event="acknowledged", severities=("P3",))
    send(severity="P1")
    assert pagerduty.pages == ["info", "error"]
    assert list(pagerduty.incidents.values()) == ["acknowledged", "triggered"]
    send(resolved=True, severities=("P3", "P1"))
    assert not pagerduty.incidents


def test_an_acknowledgement_reaches_every_incident_that_a_resolve_would(pagerduty, send):
    send(severity="P1")
    send(id="a", severity="P0")
    send(event="acknowledged", severities=("P1", "P0"), closes=("a",))
    assert list(pagerduty.incidents.values()) == ["acknowledged"] * 2


@pytest.mark.parametrize("event", ["reminder", "update", "escalation"])
@pytest.mark.parametrize("severity", ["P0", "P1"])
def test_later_news_opens_no_second_incident(pagerduty, send, event, severity):
    send(id="a", severity=severity)
    send(id="b", severity=severity, event=event, closes=("a",) if severity == "P0" else ())
    assert len(pagerduty.pages) == 1


def test_a_resolve_ends_an_incident_that_the_released_version_opened(
    pagerduty, send, receiver, tmp_path
):
    code = f"""
        from alerts import channels, message
        table = dict(type="pagerduty", routing_key="k", url="{receiver.url}")
        alert = message.Message("a", "low_credits:42", "low_credits", "42", "P1", "Low", 0)
        channels.load(dict(pager=table))["pager"].send(alert)
    """
    Site(tmp_path).python(code, env=released())
    assert list(pagerduty.incidents) == [sha256(b"low_credits:42").hexdigest()]
    send(resolved=True, severities=("P1",))
    assert not pagerduty.incidents


def test_a_throttled_resolve_goes_on_from_where_another_process_stopped(receiver, send):
    resolve = {"resolved": True, "closes": ("a", "b", "c"), "severities": ("P0",)}
    receiver.script(202, 202, 429)
    with pytest.raises(ChannelError) as caught:
        send(**resolve)
    send(**resolve, progress=caught.value.progress)
    assert [request.json["dedup_key"] for request in receiver.accepted[:-1]] == ["a", "b", "c"]


def test_a_trigger_links_to_its_incident_and_shows_its_count(receiver, send):
    send(severity="P0", count=100, url="https://onebeat.example.com/i/1", started_at=0.0)
    event = receiver.requests[0].json
    assert event["client_url"] == "https://onebeat.example.com/i/1"
    assert event["payload"]["summary"].startswith("[P0] 100 times: ")
    assert event["payload"]["custom_details"]["started"] == "1970-01-01T00:00:00Z"


# Each of Apprise's pagers: its URL, the field with the incident's key, and what only an end says.
APPRISE = {
    "amonit://abc@acme": ("alias", "resolve"),
    "firehydrant://abc": ("idempotency_key", "CLOSED"),
    "goalert://127.0.0.1/00000000-0000-0000-0000-000000000000": ("dedup", "close"),
    "ilert://abc": ("alertKey", "RESOLVE"),
    "incidentio://abc/def": ("deduplication_key", "resolved"),
    "jira://abc": ("alias", None),
    "opsgenie://abc": ("alias", None),
    "opsimate://abc@127.0.0.1": ("id", "resolved"),
    "pagerduty://abc@def": ("dedup_key", "resolve"),
    "pagertree://int_abcdefghijk": ("id", "resolve"),
    "signl4://abc": ("X-S4-ExternalID", "resolved"),
    "splunk://abc@def": ("entity_id", "RECOVERY"),
    "squadcast://abc": ("event_id", "resolve"),
    "teampager://0123456789/tpwh_abc": ("dedupKey", "resolved"),
}


def redirect(monkeypatch, url):
    """Whatever service a plugin means to call, its request goes to `url`."""
    send = requests.Session.send

    def to_stand_in(session, request, **options):
        request.url = url + request.path_url
        return send(session, request, **options | {"proxies": {}})

    monkeypatch.setattr(requests.Session, "send", to_stand_in)
    for regions in (opsgenie.OPSGENIE_API_LOOKUP, jira.JIRA_API_LOOKUP):
        for region in regions:
            monkeypatch.setitem(regions, region, f"{url}/v2/alerts")


@pytest.fixture
def stand_in(receiver, monkeypatch):
    receiver.answer = Answer(200, {}, {"requestId": "1"})
    redirect(monkeypatch, receiver.url)
    return receiver


def fields(request):
    if request.body.startswith(b"{"):
        return request.json
    return {name: value for name, [value] in parse_qs(request.body.decode()).items()}


def resolve_everywhere(url):
    redirect(pytest.MonkeyPatch(), url)
    resolve = message(id="end", resolved=True, closes=(P0.id,), severities=("P0",))
    for service in APPRISE:
        load(type="apprise", url=service).deliver([resolve])


def test_a_p0_opens_an_incident_through_apprise_and_another_process_ends_it(stand_in):
    assert len(APPRISE) == len(apprise._PAGERS)
    for service in APPRISE:
        load(type="apprise", url=service).deliver([P0])
    code = f"import {__name__} as tests; tests.resolve_everywhere('{stand_in.url}')"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)

    opens, ends = stand_in.requests[: len(APPRISE)], stand_in.requests[len(APPRISE) :]
    for (service, (key, word)), opened, ended in zip(APPRISE.items(), opens, ends, strict=True):
        assert fields(opened)[key] == P0.id, service
        if word:
            assert fields(ended)[key] == P0.id, service
            assert word in fields(ended).values() and word not in fields(opened).values(), service
        else:
            assert ended.path == "/v2/alerts/first/close?identifierType=alias"
            assert ended.headers["authorization"] == "GenieKey abc"


def test_apprises_pagers_are_told_the_severity(stand_in):
    for service in (
        "opsgenie://abc",
        "opsgenie://abc?priority=4",
        "splunk://a@b",
        "pagerduty://a@b",
    ):
        load(type="apprise", url=service).deliver([P0])
    load(type="apprise", url="opsgenie://abc").deliver([message(severity="P3")])
    mapped, fixed, splunk, pagerduty, mild = (request.json for request in stand_in.requests)
    assert [each["priority"] for each in (mapped, fixed, mild)] == ["P1", "P4", "P4"]
    assert (splunk["message_type"], pagerduty["payload"]["severity"]) == ("CRITICAL", "critical")


def test_only_a_pager_is_kept_from_digests_and_acknowledgements():
    for url, pages in [
        ("splunk://a@b", True),
        ("splunk://a@b?action=info", False),
        ("json://127.0.0.1", False),
    ]:
        channel = load(type="apprise", url=url)
        assert channel.opens_incidents == pages
        assert channel.digests == channel.takes("acknowledged") == (not pages)
