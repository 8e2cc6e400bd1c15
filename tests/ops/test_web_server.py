"""`onebeat serve`: its start, its guard, its limits and its metrics."""

import contextlib
import socket
from urllib.parse import urlencode

import psutil
import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from onebeat import runtime
from onebeat_ops import answers
from onebeat_ops.servers import HOST, find_program
from onebeat_ops.web.gateway import LARGEST_REQUEST, LARGEST_WITHOUT_TOKEN
from onebeat_ops.web.listening import LARGEST_HEAD
from tests.ops.serving import TOKEN, Server, posted
from tests.rig import Answer, free_port, is_listening, wait_for

SILENCE = "/api/v2/silence/00000000-0000-0000-0000-000000000000"
READS = ["/", "/alert?key=x", "/metrics", "/unknown", SILENCE]
READS += [f"/api/v2/{name}" for name in ("alerts", "silences", "status", "receivers")]
WRITES = [("POST", "/api/v2/alerts"), ("POST", "/api/v2/silences"), ("DELETE", SILENCE)]


@pytest.fixture
def server(site):
    return Server(site)


def log_in(server, token=TOKEN, next="/", **headers):
    form = urlencode({"name": "on-call", "token": token, "next": next})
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


def test_a_login_reads_on_every_replica_and_cannot_use_the_api_to_write(site, server):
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


def test_limits_hold_for_chunks_for_headers_and_without_the_token(server):
    def chunks(size):
        return (b" " * 2**16 for _ in range(size // 2**16))

    def answer_to(*parts):
        with socket.create_connection((HOST, server.port), timeout=30) as connection:
            with contextlib.suppress(ConnectionError):
                for part in parts:
                    connection.sendall(part)
            return connection.recv(100)

    head = b"POST /api/v2/alerts HTTP/1.1\r\nHost: x\r\n"
    chunked = f"Authorization: Bearer {TOKEN}\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
    too_many = (b"10000\r\n%s\r\n" % chunk for chunk in chunks(LARGEST_REQUEST))
    assert b" 413 " in answer_to(head, chunked, *too_many, b"1\r\n \r\n")
    assert b" 413 " in answer_to(head, b"Content-Length: %d\r\n\r\n" % (LARGEST_WITHOUT_TOKEN + 1))
    assert b" 400 " in answer_to(head, b"Padding: ", *chunks(LARGEST_HEAD))
    silence = b'{"matchers": [{"name": "a", "value": "b"}], "comment": "c", "endsAt": "2999-01-01"}'
    for path, body in (("alerts", b"[]"), ("silences", silence)):
        assert server.ask("POST", f"/api/v2/{path}", body=iter([body[:1], body[1:]])).status == 200


def test_a_proxys_scheme_host_prefix_and_client_reach_flask(site):
    site.configure(public_url="https://ops.example.com/onebeat/")
    code = """
        import sys, flask
        from onebeat import runtime
        from onebeat_ops.web import gateway, listening

        app = flask.Flask("echo")
        app.get("/where")(lambda: [flask.request.url_root, flask.request.remote_addr])
        listening.serve(gateway.Gateway(runtime.current(), app), sys.argv[1], int(sys.argv[2]))
    """
    port = free_port()
    echo = site.spawn_python(code, HOST, port, env={"ONEBEAT_TOKEN": TOKEN})
    echo.wait_until(lambda: is_listening(port))

    def seen(path, **forwarded):
        headers = {f"X-Forwarded-{name}": value for name, value in forwarded.items()}
        return urllib3.request("GET", f"http://{HOST}:{port}{path}", headers=headers).json()

    direct = [f"http://{HOST}:{port}/onebeat/", HOST]
    assert seen("/where") == seen("/onebeat/where") == seen("/where", Prefix="//a.test") == direct
    proxied = seen("/where", Proto="https", Host="a.example.com", Prefix="/w/", For="192.0.2.7")
    assert proxied == ["https://a.example.com/w/", "192.0.2.7"]
