"""The HTTP client, against servers on loopback that behave well and badly."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pycurl
import pytest

from onebeat import http
from onebeat.http import curl
from tests.core.http_server import OK, get, run


def test_a_request_is_well_formed(serve):
    server = serve()
    url = f"http://me:p%40ss@{server.address}/a b/é?q=1#part"
    response = http.request("POST", url, headers={"User-Agent": "x"}, body=b"hi", timeout=10)
    assert (response.status, response.body) == (200, b"ok")
    assert response.headers["CONTENT-length"] == "2"
    first, *headers, _, body = server.requests[0].lower().split(b"\r\n")
    assert (first, body) == (b"post /a%20b/%c3%a9?q=1 http/1.1", b"hi")
    assert set(headers) == {
        b"user-agent: x",
        b"accept: */*",
        b"accept-encoding: identity",
        f"host: {server.address}".encode(),
        b"authorization: Basic bWU6cEBzcw==".lower(),
        b"content-length: 2",
    }


def test_nothing_of_one_request_is_left_in_the_next(serve):
    server = serve()
    http.request("POST", f"http://me:secret@{server.address}", body=b"a\0secret", timeout=10)
    get(server.url)
    assert server.requests[0].endswith(b"a\0secret")
    assert server.requests[1].startswith(b"GET / ") and server.requests[1].endswith(b"\r\n\r\n")
    assert b"authorization" not in server.requests[1].lower()


def test_folded_headers_are_read_and_those_of_an_interim_reply_are_not(serve):
    early = b"HTTP/1.1 103 Early Hints\r\nX-Note: early\r\n\r\n"
    reply = b"HTTP/1.1 200 OK\r\nX-Note: one\r\n two\r\nContent-Length: 2\r\n\r\nok"
    response = get(serve(early + reply).url)
    assert (response.status, response.headers["x-note"], response.body) == (200, "one two", b"ok")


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


def test_a_silent_first_address_does_not_hide_the_second(serve, monkeypatch):
    server = serve()
    port = server.server_address[1]
    # A listener whose queue is full drops further connections without a word.
    with (
        socket.create_server(("127.0.0.2", port), backlog=0) as silent,
        socket.create_connection(silent.getsockname()),
    ):
        addresses = [f"two.test:{port}:127.0.0.2,127.0.0.1"]
        monkeypatch.setitem(curl._ALWAYS, pycurl.RESOLVE, addresses)
        assert get(f"http://two.test:{port}").body == b"ok"


def test_no_time_left_is_not_taken_for_no_limit(serve):
    with pytest.raises(http.HttpError, match="no answer within 0s"):
        get(serve(lambda *_: None).url, timeout=0)


GREEN = {
    "gevent": "from gevent import monkey; monkey.patch_all()",
    "eventlet": "import eventlet; eventlet.monkey_patch()",
}


@pytest.mark.parametrize("library", GREEN)
def test_greenlets_wait_side_by_side(serve, library):
    together = threading.Barrier(30, timeout=20)  # More than either library has real threads.
    server = serve(lambda sock, _: (together.wait(), sock.sendall(OK)))
    code = f"""{GREEN[library]}
import sys
from concurrent.futures import ThreadPoolExecutor
from onebeat import http
get = lambda url, timeout=20: http.request("GET", url, timeout=timeout).status
print(set(ThreadPoolExecutor(30).map(get, [sys.argv[1]] * 30)))
try:
    get(sys.argv[2], 0.2)
except http.HttpError as error:
    print(error)
"""
    statuses, error = run(code, server.url, serve(lambda *_: None).url).splitlines()
    assert statuses == "{200}" and error.endswith("no answer within 0.2s")


def test_an_endless_reply_is_refused(serve):
    server = serve(b"HTTP/1.1 200 OK\r\n\r\n" + bytes(16 * 2**20 + 1))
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


def test_a_request_that_was_dropped_after_a_wait_is_not_sent_again_unasked(serve):
    def drop_the_second(sock, data):
        if b"/second" in data:
            time.sleep(0.6)
            sock.shutdown(socket.SHUT_RDWR)
        sock.sendall(OK)

    server = serve(drop_the_second)
    get(server.url)
    with pytest.raises(http.HttpError, match="closed without a reply"):
        get(f"{server.url}/second")
    assert len(server.requests) == 2


def test_each_thread_gets_its_own_reply(serve):
    server = serve(lambda sock, data: sock.sendall(OK[:-2] + data[5:7]))
    with ThreadPoolExecutor(8) as pool:
        bodies = list(pool.map(lambda n: get(f"{server.url}/{n}").body, range(10, 100)))
    assert bodies == [b"%d" % n for n in range(10, 100)]


def test_a_forked_child_neither_uses_nor_ends_its_parents_connection(serve, tls):
    server = serve(tls=tls)
    code = """
import os, sys
from onebeat import http
get = lambda: http.request("GET", sys.argv[1], timeout=10)
get()
if os.fork():
    os.wait()
get()
"""
    run(code, server.url)
    assert (len(server.requests), len(server.connections)) == (3, 2)


def test_retry_after_is_read_in_both_forms():
    def wait(text):
        return http.Response(429, f"Retry-After: {text}\r\n".encode(), b"").retry_after

    assert [wait(text) for text in ("7", "0.5", "-1", "soon", "nan")] == [7, 0.5, 0, None, None]
    assert wait(formatdate(time.time() + 120, usegmt=True)) == pytest.approx(120, abs=10)
    assert http.Response(429, b"", b"").retry_after is None
