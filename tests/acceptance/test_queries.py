"""The API and amtool, in the situations of Alertmanager's acceptance tests, which comments name."""

import json
import time

import pytest

from tests.acceptance.deployment import deployed
from tests.ops.serving import stamp

SETTINGS = """
[channels.pager]
type = "webhook"
url = "RECEIVER/a-secret-path"

[kinds.Grave]
severity = "P0"

[[routes]]
severity = ["P0", "P1"]
channels = "pager"

[[routes]]
kind = "Disk*"
labels = { zone = ["eu", "eu.2"] }
severity = "P2"
channels = ["ops", "pager"]
group_by = ["kind", "zone"]

[[inhibits]]
when = { labels = { severity = "critical" } }
hold = { labels = { severity = "warning" } }
same = ["kind", "case"]
"""


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("queries"), "https://ops.example.com/onebeat"
    with deployed(folder, SETTINGS, worker=False, public_url=address) as running:
        yield running


def test_any_labels_are_taken_listed_and_filtered(case):  # AddAlerts, AddUTF8Alerts
    it = case("unicode")
    labels = {"case": "unicode", "07": "x", "Ж": "y", "🚀": "zΩ", "two words": 'a,"b"'}
    assert it.post(it.alert("a") | {"labels": labels}) == {"accepted": 1}
    it.post(it.alert("b"))
    for filters in (
        ["07=x", "Ж=y", r'"\xf0\x9f\x9a\x80"=zΩ'],
        [r'"two words" = "a,\"b\""'],
        [r'{ 07=x, "\u0416"=~"y|z", "\U0001f680"!="", }'],
    ):
        assert [one["labels"] for one in it.get("alerts", *filters)] == [labels]
        [group] = it.get("alerts/groups", *filters)
        assert [one["labels"] for one in group["alerts"]] == [labels]


def test_filters_narrow_the_list_and_a_bad_one_is_refused(case):  # FilterAlertRequest
    it = case("filter")
    it.post(it.alert("a", severity="warning"), it.alert("b", severity="critical", rack="r1"))
    assert it.listed("alertname=a", "severity=warning") == it.listed('rack=""') == ["a"]
    assert it.listed(r'rack=~"r\d"') == it.listed("{alertname!~a|c}") == ["b"]
    assert it.listed("{}") == ["a", "b"] and it.listed("rack=r") == []
    assert (it.listed(receiver="pag.*"), it.listed(receiver="pag")) == (["b"], [])
    for query in ("filter={a=b", 'filter=a="b', "filter={a}", "filter=a=~(?=x)", "active=maybe"):
        for path in ("alerts", "alerts/groups", "silences"):
            assert it.server.ask("GET", f"/api/v2/{path}?{query}").status == 400


def test_the_list_says_at_once_what_mutes_an_alert(case):  # AlertGetReturnsCurrentAlertStatus
    it = case("status")

    def status(summary):
        [found] = [one for one in it.get("alerts") if one["annotations"]["summary"] == summary]
        return [found["status"][field] for field in ("state", "silencedBy", "inhibitedBy")]

    it.post(it.alert("warm", "Heat", severity="warning"))
    assert status("warm") == ["active", [], []]
    silence = it.silence(alertname="Heat")
    it.post(it.alert("hot", "Heat", severity="critical"), it.alert("other"))
    [cause] = [one["fingerprint"] for one in it.get("alerts", "severity=critical")]
    assert status("hot") == ["suppressed", [silence], []]
    assert status("warm") == ["suppressed", [silence], [cause]]
    assert it.listed(active="false") == ["hot", "warm"]
    assert it.listed(silenced="False") == ["other"]
    assert it.listed(inhibited="false") == ["hot", "other"]
    it.end_silence(silence)
    assert (status("hot"), status("warm")) == (["active", [], []], ["suppressed", [], [cause]])


def test_groups_follow_the_routes(case):
    it = case("groups")
    disks = [it.alert(host, "DiskFull", zone=host[:2], host=host) for host in ("eu1", "eu2", "us1")]
    it.post(*disks)
    assert [
        (group["labels"], group["receiver"]["name"], len(group["alerts"]))
        for group in it.get("alerts/groups")
    ] == [
        ({"alertname": "DiskFull"}, "ops", 1),
        ({"alertname": "DiskFull", "zone": "eu"}, "ops", 2),
        ({"alertname": "DiskFull", "zone": "eu"}, "pager", 2),
    ]
    assert len(it.get("alerts/groups", receiver="pager")) == 1


def test_silences_are_listed_by_matchers_and_state(case):  # AddSilence, AddUTF8Silences
    it = case("silences")
    expired, pending = it.silence(job="a"), it.silence(after=60, job="b")
    active = it.silence(**{"job Ж": "c🚀"})
    it.end_silence(expired)

    def ids(*filters, **query):
        return [one["id"] for one in it.get("silences", *filters, **query)]

    assert ids() == [active, pending, expired]
    assert ids(active="false") == [pending, expired]
    assert ids('"job Ж"=c🚀') == ids(pending="false", expired="false") == [active]
    matcher = {"name": "job Ж", "value": "c🚀", "isRegex": False, "isEqual": True}
    assert it.get("silences")[0]["matchers"][0] == matcher


def test_it_answers_under_the_prefix_of_its_public_address(case):  # WebWithPrefix
    it = case("prefix")
    assert it.server.ask("POST", "/onebeat/api/v2/alerts", [it.alert("a")]).status == 200
    assert it.listed() == ["a"]
    assert it.server.ask("GET", "/onebeat/api/v2/status").status == 200
    for probe in ("/-/healthy", "/-/ready", "/onebeat/-/ready"):
        assert it.server.ask("GET", probe, token=None).status == 200


def test_amtool_adds_an_alert_and_finds_it_by_name(case, deployment):  # AddAlert, QueryAlert
    it = case("amtool")
    for name in ("First", "alertname=Second"):
        deployment.amtool("alert", "add", name, "case=amtool", "--annotation=summary=added")
    it.post(it.alert("third", "{alertname=Third}"))
    it.wait_for("firing", "third")
    assert it.listed() == ["added", "added", "third"]
    for query, name in [
        ("First", "First"),
        ("alertname=Second", "Second"),
        ('alertname="{alertname=Third}"', "{alertname=Third}"),
    ]:
        found = json.loads(deployment.amtool("-o", "json", "alert", "query", query).stdout)
        assert [one["labels"]["alertname"] for one in found] == [name]


def test_amtool_queries_exports_and_imports_silences(case, deployment):  # QuerySilence, Import
    it, amtool = case("export"), deployment.amtool
    for name in ("One", "alertname=Two"):
        amtool("silence", "add", name, "case=export", "--comment=Work", "--author=ops")
    assert 'alertname="One"' in (found := amtool("silence", "query", "One").stdout)
    assert "Two" not in found
    exported = amtool("-o", "json", "silence", "query", "case=export").stdout
    ids = [one["id"] for one in json.loads(exported)]
    amtool("silence", "expire", *ids)
    expired = amtool("silence", "query", "-q", "--expired", "case=export").stdout.split()
    assert (sorted(expired), len(ids)) == (sorted(ids), 2)
    amtool("silence", "import", input=exported)
    assert len(it.get("silences", expired="false")) == 2


@pytest.mark.parametrize("good", [0, 3])  # SilenceImportInvalidSilence, SilenceImportPartialFailure
def test_an_import_takes_the_good_silences_and_counts_the_bad(case, deployment, good):
    it, soon, later = case(f"import{good}"), stamp(time.time() + 60), stamp(time.time() + 600)
    never = "0001-01-01T00:00:00Z"
    matchers = [{"name": "case", "value": it.name, "isRegex": False}]
    silences = [
        {"matchers": matchers, "startsAt": start, "endsAt": end, "createdBy": "ops", "comment": "W"}
        for start, end in [(never, never), (later, soon), *[(soon, later)] * good]
    ]
    done = deployment.amtool("silence", "import", input=json.dumps(silences), check=False)
    # The total that amtool 0.25 prints can miss its last failure, so count the failures.
    assert done.stderr.count("Error adding silence") == 2
    assert len(it.get("silences")) == good


def test_amtool_shows_the_routes_and_tests_them_truly(case, deployment):  # RoutesShow, RoutesTest
    it = case("routes")
    assert "receiver: ops,pager" in deployment.amtool("config", "routes", "show").stdout
    assert "secret" not in deployment.amtool("config", "show").stdout
    for kind, labels in [
        ("Plain", {}),
        ("Plain", {"severity": "Critical"}),
        ("Grave", {"severity": "warning"}),
        ("Grave", {"severity": "p3"}),
        ("DiskFull", {"zone": "eu.2"}),
        ("DiskFull", {"zone": "eux2"}),
        ("DiskSlow", {"zone": "eu", "severity": "info"}),
    ]:
        it.post(it.alert(summary := f"{kind} {labels}", kind, **labels))
        [alert] = [one for one in it.get("alerts") if one["annotations"]["summary"] == summary]
        words = [f"{name}={value}" for name, value in alert["labels"].items()]
        answer = deployment.amtool("config", "routes", "test", *words).stdout.strip()
        assert answer == ",".join(one["name"] for one in alert["receivers"]), summary
