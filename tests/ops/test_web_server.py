"""`onebeat serve`: its start, its guard, its limits and its metrics."""

import socket
from urllib.parse import urlencode

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from onebeat import runtime
from onebeat_ops import answers
from onebeat_ops.servers import HOST, find_program
from onebeat_ops.web.gateway import LARGEST_REQUEST
from tests.ops.serving import TOKEN, Server, posted
from tests.rig import Answer, wait_for

SILENCE = "/api/v2/silence/00000000-0000-0000-0000-000000000000"
READS = ["/", "/alert?key=x", "/metrics", "/unknown", SILENCE]
READS += [f"/api/v2/{name}" for name in ("alerts", "silences", "status", "receivers")]
WRITES = [("POST", "/api/v2/alerts"), ("POST", "/api/v2/silences"), ("DELETE", SILENCE)]


@pytest.fixture
def server(site):
    return Server(site)


def log_in(server, token=TOKEN, next="/", **headers):
    form = urlencode({"token": token, "next": next})
    headers["Content-Type"] = "application/x-www-form-urlencoded"
    return server.ask("POST", "/login", body=form, token=None, headers=headers)


def figures(server):
    families = text_string_to_metric_families(server.ask("GET", "/metrics").data.decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_everything_but_healthz_needs_the_token(server):
    for method, path in [("GET", path) for path in READS] + WRITES:
        for token in (None, "wrong", TOKEN[:-1], "é"):
            assert server.ask(method, path, [posted("Sneak")], token).status == 401, path
    assert server.ask("GET", "/healthz", token=None).status == 200
    assert server.ask("GET", "/api/v2/alerts").json() == []
    assert TOKEN not in server.process.output()
    sockets = psutil.Process(server.process.pid).net_connections()
    assert [one.laddr.ip for one in sockets if one.status == "LISTEN"] == [HOST]


def test_a_login_reads_on_every_replica_and_changes_nothing(site, server):
    assert "Set-Cookie" not in log_in(server, "wrong").headers
    cookie = log_in(server).headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "Secure" not in cookie and TOKEN not in cookie
    assert "Secure" in log_in(server, Origin="https://status.example.com").headers["Set-Cookie"]
    headers = {"Cookie": cookie.partition(";")[0]}
    assert Server(site).ask("GET", "/", token=None, headers=headers).status == 200
    for method, path in WRITES:
        assert server.ask(method, path, [posted("Sneak")], None, headers).status == 401
    for elsewhere in ("//example.com", "/\\example.com", "https://example.com", "/\t/example.com"):
        assert log_in(server, next=elsewhere).headers["Location"] == "/"


def test_a_request_past_the_limit_is_refused_before_it_is_read(server):
    with socket.create_connection((HOST, server.port), timeout=30) as connection:
        head = f"Authorization: Bearer {TOKEN}\r\nContent-Length: {LARGEST_REQUEST + 1}\r\n"
        connection.sendall(f"POST /api/v2/alerts HTTP/1.1\r\nHost: x\r\n{head}\r\n".encode())
        assert b" 413 " in connection.recv(100)
    assert server.post(posted("Big", annotations={"description": "x" * 2**22})).status == 200


def test_a_mistake_at_start_is_one_message(site, server):
    def refusal(*arguments, token=TOKEN):
        done = site.onebeat("serve", *arguments, check=False, env={"ONEBEAT_TOKEN": token})
        assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
        return done.stderr

    assert "ONEBEAT_TOKEN" in refusal(token=" ")
    assert "in use" in refusal("--port", server.port)
    site.configure(webhook_url=None)
    assert "channels: none is set" in refusal()
    without_flask = (
        "import sys; sys.modules['flask'] = None; from onebeat_ops.cli import main; main()"
    )
    done = site.python(without_flask, "serve", check=False)
    assert (done.returncode, "onebeat[serve]" in done.stderr) == (2, True)


def test_metrics_are_the_same_on_every_replica(site, server, receiver, redis_server):
    site.configure(f'[checks.api]\nevery = "365d"\nurl = "{receiver.url}"')
    site.onebeat("run", "api")
    other = Server(site)
    receiver.answer = Answer(500)
    server.post(posted("One", severity="P0"))
    other.post(posted("Two"), posted("Three"))
    for each in (server, other):
        found = figures(each)
        assert [found["onebeat_alerts_firing", level] for level in ("P0", "P1", "P2")] == [1, 0, 2]
        assert found["onebeat_deliveries_waiting", "ops"] == 3
        assert found["onebeat_job_last_success_timestamp_seconds", "checks.api"] > 0
        assert found["onebeat_replicas", "worker"] == 0
    text = server.ask("GET", "/metrics").data.decode()
    site.run(find_program("promtool"), "check", "metrics", input=text)

    redis_server.kill()
    found = figures(server)
    assert (found["onebeat_store_up", "redis"], found["onebeat_store_up", "ledger"]) == (0, 1)
    assert ("onebeat_replicas", "worker") not in found


def test_it_starts_and_says_what_is_wrong_with_both_stores_down(site, postgres_proxy, redis_server):
    site.configure(database_url=postgres_proxy.url)
    postgres_proxy.cut()
    redis_server.kill()
    server = Server(site)
    assert server.ask("GET", "/healthz", token=None).status == 200
    page = server.ask("GET", "/").data.decode()
    assert "Redis down" in page and "ledger down" in page
    assert "All clear" not in page and "Nothing is firing" not in page
    assert figures(server) == {("onebeat_store_up", "redis"): 0, ("onebeat_store_up", "ledger"): 0}


def test_a_server_that_is_stopped_finishes_what_it_is_sending(site, server, receiver):
    receiver.answer = Answer(200, delay=1)
    server.post(posted("Last"))
    wait_for(lambda: receiver.requests, what="the delivery to begin")
    server.process.signal(15)
    assert server.process.wait(30) == 0
    site.activate()
    [last] = answers.history(runtime.current())
    assert [delivery.state for delivery in last.deliveries] == ["delivered"]
