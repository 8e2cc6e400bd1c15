"""Where a URL leads: its origin, the proxy on the way, and the connections kept open to it."""

import os
import ssl
import time
from base64 import b64encode
from collections import deque
from dataclasses import dataclass
from functools import cached_property, lru_cache
from socket import socket
from typing import cast
from urllib.parse import unquote_to_bytes
from urllib.request import getproxies, proxy_bypass

from urllib3.connection import HTTPConnection, HTTPSConnection, ProxyConfig
from urllib3.util import Url, parse_url

from onebeat.threads import within

_PORTS = {"http": 80, "https": 443}
_MOST_KEPT = 64
# A NAT forgets an idle connection silently, and a request on it would wait out its whole time.
_LONGEST_IDLE = 30.0


class Origin:
    """A scheme, host and port."""

    def __init__(self, url: Url) -> None:
        self.url = url
        self.name = url.netloc or ""
        self.proxy = _proxy_for(url)
        self._kept: deque[tuple[socket, float]] = deque()

    def take(self) -> socket | None:
        """The connection that was used last, if one is free."""
        while True:
            try:
                sock, since = self._kept.pop()
            except IndexError:
                return None
            if time.monotonic() - since < _LONGEST_IDLE:
                return sock
            sock.close()

    def keep(self, sock: socket) -> None:
        if len(self._kept) < _MOST_KEPT:
            self._kept.append((sock, time.monotonic()))
        else:
            sock.close()

    def connect(self, deadline: float) -> socket:
        # On a thread, because a name lookup has no timeout.
        left = deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        return within(left, lambda: self._open(left))

    def _open(self, timeout: float) -> socket:
        peer = self.proxy or self.url
        host, port = _address(peer)
        connection: HTTPConnection
        if "https" in (peer.scheme, self.url.scheme):
            connection = HTTPSConnection(host, port, timeout=timeout, ssl_context=self._tls)
        else:
            connection = HTTPConnection(host, port, timeout=timeout)
        if self.proxy and self.url.scheme == "https":
            connection.proxy_config = ProxyConfig(self._tls, False, None, None)
            login = _login("proxy-authorization", self.proxy)
            connection.set_tunnel(*_address(self.url), login, scheme=str(self.proxy.scheme))
        try:
            connection.connect()
        except BaseException:
            connection.close()
            raise
        return cast(socket, connection.sock)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()


@dataclass(frozen=True, slots=True, repr=False)
class Target:
    origin: Origin
    path: str
    headers: dict[str, str]


@lru_cache(maxsize=256)
def locate(text: str) -> Target:
    """Raises a ValueError, which does not quote `text`, unless it is an HTTP URL."""
    url = _parse(text, "must be a URL that begins with http:// or https://")
    origin = _origin(Url(url.scheme, host=url.host, port=url.port))
    path, headers = url.request_uri, {"host": origin.name, **_login("authorization", url)}
    if origin.proxy and url.scheme == "http":
        path = f"http://{origin.name}{path}"
        headers |= _login("proxy-authorization", origin.proxy)
    return Target(origin, path, headers)


_origin = lru_cache(maxsize=256)(Origin)


def _parse(text: str, complaint: str) -> Url:
    try:
        url = parse_url(text)
    except ValueError:
        raise ValueError(complaint) from None
    if url.scheme not in _PORTS or not url.host or " " in url.host:
        raise ValueError(complaint)
    return url


def _proxy_for(url: Url) -> Url | None:
    proxies = getproxies()
    proxy = proxies.get(str(url.scheme)) or proxies.get("all")
    if not proxy or proxy_bypass(str(url.netloc)):
        return None
    complaint = f"the proxy in {url.scheme}_proxy or all_proxy must be an http:// or https:// URL"
    return _parse(proxy if "://" in proxy else f"http://{proxy}", complaint)


def _address(url: Url) -> tuple[str, int]:
    return str(url.host).strip("[]"), url.port or _PORTS[str(url.scheme)]


def _login(header: str, url: Url) -> dict[str, str]:
    if not url.auth:
        return {}
    pair = url.auth if ":" in url.auth else f"{url.auth}:"
    return {header: f"Basic {b64encode(unquote_to_bytes(pair)).decode()}"}


def _forget_connections() -> None:
    locate.cache_clear()
    _origin.cache_clear()


os.register_at_fork(after_in_child=_forget_connections)
