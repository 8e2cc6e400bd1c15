"""A service is down after failures in a row, whoever saw them, and up again at once."""

import pytest

from alerts import checks
from onebeat import runtime
from tests.rig import Answer, Receiver


@pytest.fixture
def service():
    with Receiver() as service:
        yield service


def configure(site, service, more=""):
    # So long a period that no test crosses into the next window.
    table = f'[checks.api]\nevery = "3000d"\nurl = "{service.url}/hush"\n{more}'
    site.configure(table, replace=True)


def test_down_after_three_in_a_row_and_resolved_on_recovery(any_site, run, service, receiver):
    configure(any_site, service, 'severity = "P1"\nlabels = { team = "web" }')
    service.script(500, 500, 200, 500, 500)
    for _ in range(5):
        run("api")
        runtime.reset()  # Another replica runs the next.
    assert not receiver.requests

    service.stop()
    assert [run("api")["failures"] for _ in range(2)] == [3, 4]
    [alert] = receiver.alerts()
    assert (alert["kind"], alert["subject"], alert["severity"]) == ("service_down", "api", "P1")
    assert "Connection refused" in alert["body"] and "hush" not in str(alert)
    assert alert["labels"] == {"team": "web"}

    service.start()
    assert [run("api")["up"] for _ in range(2)] == [True, True]
    assert [request.json["type"] for request in receiver.requests[1:]] == ["alert.resolved"]


def test_without_redis_one_window_counts_once(any_site, run, service, receiver, redis_server):
    configure(any_site, service)
    service.answer = Answer(503)
    redis_server.kill()
    assert [run("api", force=False)["failures"] for _ in range(3)] == [1, 1, 1]
    assert not receiver.requests


def test_without_the_ledger_a_failure_is_sent(site, run, service, receiver, postgres_proxy):
    configure(site, service)
    site.configure(database_url=postgres_proxy.url)
    service.answer = Answer(503)
    postgres_proxy.cut()
    run("api", delivered=False)
    assert "HTTP 503" in receiver.wait_for_alerts(1, "service_down")[0]["body"]


@pytest.mark.parametrize(
    ("more", "answer", "cause"),
    [
        ("", Answer(204), None),
        ("", Answer(302, {"Location": "/login"}), "HTTP 302, expected 2xx"),
        ("status = 401", Answer(401), None),
        ("status = [301, 401]", Answer(200), "HTTP 200, expected 301 or 401"),
        ('timeout = "0.2s"', Answer(hang=True), "no answer within 0.2s"),
    ],
)
def test_what_counts_as_a_failure(site, run, service, receiver, more, answer, cause):
    configure(site, service, more)
    service.answer = answer
    found = checks.verify(runtime.current().settings, "api")
    assert found["up"] == (cause is None) and found.get("cause", "").endswith(cause or "")
    assert not receiver.requests


def test_each_probe_connects_anew_and_sends_its_headers(site, run, service, monkeypatch):
    monkeypatch.setenv("TOKEN", "hush")
    configure(site, service, 'headers = { Authorization = "Bearer ${TOKEN}" }')
    for _ in range(2):
        run("api")
    first, second = service.requests
    assert first.headers["authorization"] == "Bearer hush"
    assert first.client_port != second.client_port
