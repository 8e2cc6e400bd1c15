"""The HTTP client checks certificates, and goes through the proxy that it is given."""

import socket
import ssl
from select import select

import pytest

from onebeat import http
from tests.core.http_server import get


def test_an_unknown_certificate_is_refused(serve, tls, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(http.HttpError, match="certificate"):
        get(serve(tls=tls).url)


def test_a_certificate_for_another_name_is_refused(serve, tls):
    with pytest.raises(http.HttpError, match="certificate"):
        get(serve(tls=tls).url.replace("127.0.0.1", "localhost"))


def test_the_systems_authorities_are_found_where_python_finds_them(
    serve, tls, tmp_path, monkeypatch
):
    monkeypatch.delenv("SSL_CERT_FILE")
    paths = ssl.get_default_verify_paths()._replace(cafile=str(tmp_path / "ca.pem"))
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    assert get(serve(tls=tls).url).body == b"ok"


@pytest.mark.parametrize(("exempt", "proxied"), [("a.test, 127.0.0.0/8", 0), ("127.9.0.0/16", 1)])
def test_no_proxy_may_hold_a_range(serve, monkeypatch, exempt, proxied):
    proxy, server = serve(), serve()
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", exempt)
    get(server.url)
    assert (len(proxy.requests), len(server.requests)) == (proxied, 1 - proxied)


def test_a_fault_of_the_proxy_is_named_without_its_password(serve, tls, monkeypatch):
    proxy = serve(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
    for address, cause in [(proxy.address, "proxy answered 407"), ("127.0.0.1:x", "proxy's addr")]:
        monkeypatch.setenv("https_proxy", f"http://me:secret@{address}")
        with pytest.raises(http.HttpError, match=cause) as caught:
            get(serve(tls=tls).url)
        assert "secret" not in str(caught.value)


def test_http_goes_through_the_proxy_unless_exempt(serve, monkeypatch):
    proxy, hidden, exempt = serve(), serve(), serve()
    monkeypatch.setenv("HTTP_PROXY", f"http://me:pw@{proxy.address}")
    monkeypatch.setenv("NO_PROXY", exempt.address)
    get(f"{hidden.url}/a")
    get(exempt.url)
    [request] = proxy.requests
    assert request.startswith(f"GET {hidden.url}/a HTTP/1.1".encode())
    assert b"Proxy-Authorization: Basic bWU6cHc=" in request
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
