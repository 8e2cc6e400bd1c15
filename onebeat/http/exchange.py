"""One request and its reply, on an open socket and before a deadline."""

import math
import ssl
import time
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from socket import socket

from httptools import HttpResponseParser
from urllib3 import HTTPHeaderDict

LARGEST_REPLY = 16 * 2**20


class HttpError(Exception):
    """No complete reply came. The text names the host and the cause, and no more of the URL."""


class Stale(HttpError):
    """The server closed the connection without a byte of reply."""


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    fields: list[tuple[bytes, bytes]]
    body: bytes

    @property
    def headers(self) -> HTTPHeaderDict:
        """Looked up in any case. Built on demand, since most callers read only the status."""
        return HTTPHeaderDict(
            (name.decode("latin-1"), value.decode("latin-1").strip()) for name, value in self.fields
        )

    @property
    def retry_after(self) -> float | None:
        """The seconds that the server asks to be left alone for, if it says."""
        text = self.headers.get("retry-after", "")
        try:
            date = parsedate_tz(text)
            wait = mktime_tz(date) - time.time() if date else float(text)
        except (ValueError, OverflowError):
            return None
        return max(wait, 0.0) if math.isfinite(wait) else None


class _Reply:
    """Collects what the parser finds."""

    def __init__(self) -> None:
        self.parser = HttpResponseParser(self)
        # Small servers end lines with a bare LF, or write past the end. Their answer still counts.
        self.parser.set_dangerous_leniencies(
            lenient_optional_cr_before_lf=True, lenient_data_after_close=True
        )
        self.fields: list[tuple[bytes, bytes]] = []
        self.body = bytearray()
        self.status = 0
        self.complete = self.reusable = False

    def on_header(self, name: bytes, value: bytes) -> None:
        self.fields.append((name, value))

    def on_headers_complete(self) -> None:
        status = self.parser.get_status_code()
        if status < 200:
            self.fields.clear()
        elif not self.status:
            self.status = status

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        if self.status:
            self.reusable = self.parser.should_keep_alive() and not self.complete
            self.complete = True

    def on_close(self) -> None:
        framed = {b"content-length", b"transfer-encoding"} & {n.lower() for n, _ in self.fields}
        if framed or not self.status:
            raise HttpError("the reply was cut short")
        self.complete = True


def exchange(sock: socket, data: bytes, deadline: float) -> tuple[Response, bool]:
    """The reply to the request `data`, and whether `sock` can carry another."""
    try:
        unsent = memoryview(data)
        while unsent:
            unsent = unsent[_timed(sock, deadline).send(unsent) :]
        chunk = _timed(sock, deadline).recv(65536)
    except (ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError):
        chunk = b""
    if not chunk:
        raise Stale("the connection was closed without a reply")

    reply, size = _Reply(), len(chunk)
    try:
        reply.parser.feed_data(chunk)
        while not reply.complete:
            chunk = _timed(sock, deadline).recv(65536)
            size += len(chunk)
            if size > LARGEST_REPLY:
                raise HttpError(f"the reply is larger than {LARGEST_REPLY // 2**20} MiB")
            if chunk:
                reply.parser.feed_data(chunk)
            else:
                reply.on_close()
    finally:
        del reply.parser  # A cycle, which would keep the body until the collector runs.
    return Response(reply.status, reply.fields, bytes(reply.body)), reply.reusable


def _timed(sock: socket, deadline: float) -> socket:
    left = deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError
    sock.settimeout(left)
    return sock
