"""One transfer by libcurl, on a handle that keeps its connections for the next."""

import atexit
import ctypes
import math
import os
import re
import time
from collections.abc import Mapping
from functools import cached_property

import pycurl

from onebeat.http.targets import Target
from onebeat.threads import green_library

LARGEST_REPLY = 16 * 2**20

_MOST_KEPT = 64
_DEAD_WITHIN = 0.4
_BLANK_LINE = re.compile(rb"\n\r?\n")
_ALWAYS = {
    pycurl.PROTOCOLS: pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS,
    pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
    pycurl.NOSIGNAL: 1,
    pycurl.MAXCONNECTS: 16,
    # A NAT forgets an idle connection silently, and a request on it would wait out its whole time.
    pycurl.MAXAGE_CONN: 30,
}
# libcurl's own words may quote a URL or a proxy's password, so only those about TLS are shown.
_ABOUT_TLS = (pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CONNECT_ERROR)
_CAUSES = {
    pycurl.E_UNSUPPORTED_PROTOCOL: "the reply is not HTTP",
    pycurl.E_FTP_WEIRD_SERVER_REPLY: "the reply is not HTTP",
    pycurl.E_URL_MALFORMAT: "the URL is malformed",
    pycurl.E_COULDNT_RESOLVE_PROXY: "the proxy's address is malformed or unknown",
    pycurl.E_COULDNT_RESOLVE_HOST: "the name is not known",
    pycurl.E_COULDNT_CONNECT: "no connection could be made",
    pycurl.E_PARTIAL_FILE: "the reply was cut short",
    pycurl.E_WRITE_ERROR: f"the reply is larger than {LARGEST_REPLY // 2**20} MiB",
    pycurl.E_GOT_NOTHING: "the connection was closed without a reply",
    pycurl.E_ABORTED_BY_CALLBACK: "the connection was closed without a reply",
    pycurl.E_SEND_ERROR: "the connection was lost",
    pycurl.E_RECV_ERROR: "the connection was lost",
    pycurl.E_SSL_CACERT_BADFILE: "the trusted certificates cannot be read; check SSL_CERT_FILE",
}


class HttpError(Exception):
    """No complete reply came. The text names the host and the cause, and no more of the URL."""


class _Handle:
    def __init__(self) -> None:
        self.curl = pycurl.Curl()

    @cached_property
    def _multi(self) -> pycurl.CurlMulti:
        return pycurl.CurlMulti()

    def perform(self) -> None:
        if not green_library():
            self.curl.perform()
            return
        # A wait inside libcurl would halt every greenlet, and slow receivers would soon hold all
        # the real threads of gevent or eventlet. So take steps that never wait, and sleep between.
        self._multi.add_handle(self.curl)
        try:
            pause = 0.001
            while self._multi.perform()[1]:
                time.sleep(pause)
                pause = min(pause * 1.2, 0.02)
            for _, code, words in self._multi.info_read()[2]:
                raise pycurl.error(code, words)
        finally:
            self._multi.remove_handle(self.curl)


_idle: list[_Handle] = []


def transfer(
    method: str, target: Target, headers: Mapping[str, str], body: bytes | None, timeout: float
) -> tuple[int, bytes, bytes]:
    """The status, header lines and body of the reply."""
    head, content, asked_at = bytearray(), bytearray(), list[float]()

    def collect(chunk: bytes) -> int:
        content.extend(chunk)
        return len(chunk) if len(content) <= LARGEST_REPLY else 0

    def refuse_late_resend(*_: object) -> int:
        """If a kept connection ends with no reply, libcurl asks again on a new one.

        That suits a connection that was dead already. After a wait, the caller must decide.
        """
        asked_at.append(time.monotonic())
        is_late = asked_at[-1] - asked_at[0] > _DEAD_WITHIN
        return pycurl.PREREQFUNC_ABORT if is_late else pycurl.PREREQFUNC_OK

    limit = max(math.ceil(timeout * 1000), 1)  # To libcurl, 0 is no limit.
    options = {
        **_ALWAYS,
        **target.options,
        **({} if body is None else {pycurl.POSTFIELDS: body}),
        **({pycurl.NOBODY: 1} if method == "HEAD" else {pycurl.CUSTOMREQUEST: method}),
        **dict.fromkeys(
            (pycurl.FRESH_CONNECT, pycurl.FORBID_REUSE), headers.get("connection") == "close"
        ),
        pycurl.HTTPHEADER: _lines(headers),
        pycurl.TIMEOUT_MS: limit,
        pycurl.PREREQFUNCTION: refuse_late_resend,
        pycurl.HEADERFUNCTION: head.extend,
        pycurl.WRITEFUNCTION: collect,
    }
    try:
        handle = _idle.pop()
    except IndexError:
        handle = _Handle()
    try:
        for option, value in options.items():
            handle.curl.setopt(option, value)
        handle.perform()
        if not _BLANK_LINE.search(head, head.rfind(b"\nHTTP/") + 1):  # Headers that were cut short.
            raise pycurl.error(pycurl.E_PARTIAL_FILE, "")
        return handle.curl.getinfo(pycurl.RESPONSE_CODE), bytes(head), bytes(content)
    except pycurl.error as error:
        raise HttpError(f"{target.name}: {_cause(handle.curl, error, timeout)}") from None
    finally:
        handle.curl.reset()
        if len(_idle) < _MOST_KEPT:
            _idle.append(handle)


def _lines(headers: Mapping[str, str]) -> list[bytes]:
    """To libcurl, "name;" is an empty header, and "name:" drops one that it would add itself."""
    lines = [f"{name}: {value}" if value.strip() else f"{name};" for name, value in headers.items()]
    lines += [f"{name}:" for name in ("expect", "content-type") if name not in headers]
    return [line.encode() for line in lines]


def _cause(curl: pycurl.Curl, error: pycurl.error, timeout: float) -> str:
    code, words = int(error.args[0]), str(error.args[-1])
    if code == pycurl.E_OPERATION_TIMEDOUT:
        return f"no answer within {round(timeout, 1):g}s"
    if code in _ABOUT_TLS:
        return words
    if (status := curl.getinfo(pycurl.HTTP_CONNECTCODE)) >= 300:
        return f"the proxy answered {status}"
    if code == pycurl.E_COULDNT_CONNECT and (number := curl.getinfo(pycurl.OS_ERRNO)):
        return os.strerror(number)
    return _CAUSES.get(code, f"libcurl's error {code}")


def _abandon_handles() -> None:
    """Leave the idle handles unfreed for good.

    Freeing one in a forked child would end its parent's TLS sessions, and freeing one at exit
    would wait for any name lookup that has hung.
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_idle.copy()))
    _idle.clear()


os.register_at_fork(after_in_child=_abandon_handles)
atexit.register(_abandon_handles)
