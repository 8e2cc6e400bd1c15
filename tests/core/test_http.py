"""The HTTP client, against servers on loopback that behave well and badly."""

import os
import socket
import socketserver
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.utils import formatdate
from select import select

import pytest
import trustme

from onebeat import http
from onebeat.http import targets

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


class Server(socketserver.ThreadingTCPServer):
    """Answers each request with `reply`: bytes, or a function of the socket and the request."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, reply, *, close=False, tls=None):
        super().__init__(("127.0.0.1", 0), None)
        self.reply, self.close, self.tls = reply, close, tls
        self.requests, self.connections = [], []
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.url = f"{'https' if tls else 'http'}://{self.address}"

    def finish_request(self, sock, address):
        self.connections.append(address)
        with suppress(OSError):
            sock = self.tls.wrap_socket(sock, server_side=True) if self.tls else sock
            while data := sock.recv(65536):
                self.requests.append(data)
                self.reply(sock, data) if callable(self.reply) else sock.sendall(self.reply)
                if self.close:
                    break
            sock.close()


@pytest.fixture
def serve(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    targets._forget_connections()
    servers = []

    def start(reply=OK, **options):
        servers.append(Server(reply, **options))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,), daemon=True).start()
        return servers[-1]

    yield start
    targets._forget_connections()
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def tls(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return context


def get(url, **options):
    return http.request("GET", url, **{"timeout": 10, **options})


def test_a_request_is_well_formed(serve):
    server = serve()
    url = f"http://me:p%40ss@{server.address}/a b/é?q=1#part"
    response = http.request("POST", url, headers={"User-Agent": "x"}, body=b"hi", timeout=10)
    assert (response.status, response.body) == (200, b"ok")
    assert response.headers["CONTENT-length"] == "2"
    assert server.requests[0].split(b"\r\n") == [
        b"POST /a%20b/%C3%A9?q=1 HTTP/1.1",
        b"user-agent: x",
        b"accept-encoding: identity",
        f"host: {server.address}".encode(),
        b"authorization: Basic bWU6cEBzcw==",
        b"content-length: 2",
        b"",
        b"hi",
    ]


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\nok",
        b"HTTP/1.1 103 Early Hints\r\nContent-Length: 0\r\n\r\nHTTP/1.1 200 OK\r\n\r\nok",
        b"HTTP/1.1 200 OK\nContent-Length: 2\n\nok",
        b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok\r\nextra",
    ],
)
def test_every_framing_is_read(serve, reply):
    response = get(serve(reply, close=True).url)
    assert (response.status, response.body) == (200, b"ok")


def test_a_reply_without_a_body_is_not_waited_for(serve):
    assert get(serve(b"HTTP/1.1 204 No Content\r\n\r\n").url).status == 204


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (OK[:-1], "cut short"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n", "cut short"),
        (b"HTTP/1.1 200 OK\r\n", "cut short"),
        (b"220 mail ready\r\n", "not HTTP"),
        (b"", "closed without a reply"),
    ],
)
def test_a_broken_reply_is_an_error_without_secrets_and_is_not_retried(serve, reply, cause):
    server = serve(reply, close=True)
    with pytest.raises(http.HttpError, match=cause) as caught:
        get(f"http://me:secret@{server.address}/secret?secret")
    assert "secret" not in str(caught.value)
    assert len(server.requests) == 1


def test_a_refused_connection_names_the_host_alone():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound.getsockname()[1]}"
        with pytest.raises(http.HttpError, match=f"^{address}: Connection refused$"):
            get(f"http://me:secret@{address}/secret")


@pytest.mark.parametrize("url", ["secret", "ftp://127.0.0.1/secret", "http://me:secret", "http://"])
def test_a_bad_url_is_not_quoted(url):
    with pytest.raises(http.HttpError, match=r"^must be a URL that begins with http:// or \S+$"):
        get(url)


@pytest.mark.parametrize("headers", [{"a": "b\r\nc: d"}, {"a: b": "c"}])
def test_a_header_cannot_hold_another(serve, headers):
    server = serve()
    with pytest.raises(http.HttpError, match="header"):
        get(server.url, headers=headers)
    assert not server.requests


def test_a_redirect_is_not_followed(serve):
    server = serve(b"HTTP/1.1 302 Found\r\nLocation: /next\r\nContent-Length: 0\r\n\r\n")
    assert (get(server.url).status, len(server.requests)) == (302, 1)


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nA: ", b"HTTP/1.1 200 OK\r\n\r\n"])
@pytest.mark.parametrize("secure", [False, True])
def test_the_timeout_is_wall_time_against_a_trickle(serve, tls, start, secure):
    def trickle(sock, _):
        sock.sendall(start)
        for _ in range(200):
            sock.sendall(b"a")
            time.sleep(0.05)

    server, began = serve(trickle, tls=tls if secure else None), time.monotonic()
    with pytest.raises(http.HttpError, match=r"no answer within 0\.5s"):
        get(server.url, timeout=0.5)
    assert time.monotonic() - began < 4


def test_the_timeout_covers_the_name_lookup(serve, monkeypatch):
    server, released = serve(), threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: released.wait(10) and [])
    with pytest.raises(http.HttpError, match="no answer within"):
        get(server.url, timeout=0.2)
    released.set()


def test_an_endless_reply_is_refused(serve):
    server = serve(b"HTTP/1.1 200 OK\r\n\r\n" + bytes(16 * 2**20))
    with pytest.raises(http.HttpError, match="larger than 16 MiB"):
        get(server.url)


def test_a_connection_is_kept_unless_the_caller_wants_a_new_one(serve):
    server = serve()
    assert [get(f"{server.url}/{n}").body for n in range(5)] == [b"ok"] * 5
    assert len(server.connections) == 1
    get(server.url, headers={"Connection": "close"})
    assert len(server.connections) == 2


@pytest.mark.parametrize("secure", [False, True])
def test_a_kept_connection_that_the_server_closed_is_no_failure(serve, tls, secure):
    server = serve(close=True, tls=tls if secure else None)
    assert [get(server.url).body for _ in range(5)] == [b"ok"] * 5
    assert len(server.requests) == 5


def test_each_thread_gets_its_own_reply(serve):
    server = serve(lambda sock, data: sock.sendall(OK[:-2] + data[5:7]))
    with ThreadPoolExecutor(8) as pool:
        bodies = list(pool.map(lambda n: get(f"{server.url}/{n}").body, range(10, 100)))
    assert bodies == [b"%d" % n for n in range(10, 100)]


def test_no_connection_crosses_a_fork(serve):
    server = serve()
    get(server.url)
    if not (child := os.fork()):
        try:
            get(server.url)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert get(server.url).body == b"ok"
    assert (len(server.requests), len(server.connections)) == (3, 2)


def test_an_unknown_certificate_is_refused(serve, tls, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(http.HttpError, match="certificate verify failed"):
        get(serve(tls=tls).url)


def test_http_goes_through_the_proxy_unless_exempt(serve, monkeypatch):
    proxy, hidden, exempt = serve(), serve(), serve()
    monkeypatch.setenv("HTTP_PROXY", f"http://me:pw@{proxy.address}")
    monkeypatch.setenv("NO_PROXY", exempt.address)
    get(f"{hidden.url}/a")
    get(exempt.url)
    [request] = proxy.requests
    assert request.startswith(f"GET {hidden.url}/a HTTP/1.1".encode())
    assert b"proxy-authorization: Basic bWU6cHc=" in request
    assert (len(hidden.requests), len(exempt.requests)) == (0, 1)


def test_https_is_tunnelled_through_the_proxy(serve, tls, monkeypatch):
    server = serve(tls=tls)

    def tunnel(sock, _):
        sock.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(server.server_address) as onward:
            other = {sock: onward, onward: sock}
            while data := (ready := select(other, [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    proxy = serve(tunnel, close=True)
    monkeypatch.setenv("https_proxy", f"me:pw@{proxy.address}")
    assert get(f"{server.url}/a").body == b"ok"
    assert proxy.requests[0].startswith(f"CONNECT {server.address} ".encode())
    assert b"bWU6cHc=" in proxy.requests[0]
    assert b"bWU6cHc=" not in server.requests[0]


def test_retry_after_is_read_in_both_forms():
    def wait(text):
        return http.Response(429, [(b"Retry-After", text.encode())], b"").retry_after

    assert [wait(text) for text in ("7", "0.5", "-1", "soon", "nan")] == [7, 0.5, 0, None, None]
    assert wait(formatdate(time.time() + 120, usegmt=True)) == pytest.approx(120, abs=10)
    assert http.Response(429, [], b"").retry_after is None
