"""The one HTTP client, for channels, probes and providers.

urllib3 reads URLs and opens connections. The exchange itself is a loop over the socket with
llhttp as its parser: that bounds it in wall time, and costs a fraction of the CPU.
"""

import re
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated

from httptools import HttpParserError, HttpParserUpgrade
from pydantic import AfterValidator
from urllib3.exceptions import HTTPError

from onebeat.http.exchange import HttpError, Response, Stale, exchange
from onebeat.http.targets import Target, locate

__all__ = ["Headers", "HttpError", "Response", "Url", "request"]

_DEFAULT_HEADERS = {"user-agent": "Onebeat", "accept-encoding": "identity"}
_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


def request(
    method: str,
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    body: bytes | None = None,
    timeout: float,
) -> Response:
    """The reply, whatever its status, within `timeout` seconds of wall time. Else HttpError.

    Redirects are not followed. The header `Connection: close` asks for a new connection.
    """
    deadline = time.monotonic() + timeout
    try:
        target = locate(url)
        fields = _DEFAULT_HEADERS | target.headers | _read_headers(headers or {})
    except ValueError as error:
        raise HttpError(str(error)) from None
    if body is not None or method in ("POST", "PUT", "PATCH"):
        fields["content-length"] = str(len(body or b""))
    lines = "".join([f"{name}: {value}\r\n" for name, value in fields.items()])
    data = f"{method} {target.path} HTTP/1.1\r\n{lines}\r\n".encode() + (body or b"")
    try:
        return _send(target, data, deadline, reuse=fields.get("connection") != "close")
    except (OSError, HTTPError, HttpError, HttpParserError, HttpParserUpgrade) as error:
        raise HttpError(f"{target.origin.name}: {_cause(error, timeout)}") from None


def _send(target: Target, data: bytes, deadline: float, *, reuse: bool) -> Response:
    origin = target.origin
    kept = origin.take() if reuse else None
    sock = kept or origin.connect(deadline)
    try:
        response, reusable = exchange(sock, data, deadline)
    except Stale:
        sock.close()
        if not kept:
            raise
        return _send(target, data, deadline, reuse=False)
    except BaseException:
        sock.close()
        raise
    if reusable:
        origin.keep(sock)
        return response
    sock.close()
    # Some servers leave a 408 behind when they close an idle connection.
    if kept and response.status == 408:
        return _send(target, data, deadline, reuse=False)
    return response


def _cause(error: BaseException, timeout: float) -> str:
    if isinstance(error, HTTPError):
        error = error.__cause__ or error
    if isinstance(error, TimeoutError):
        return f"no answer within {round(timeout, 1):g}s"
    if isinstance(error, HttpParserError | HttpParserUpgrade):
        return "the reply is not HTTP"
    return getattr(error, "strerror", None) or str(error)


def _read_headers(headers: Mapping[str, str]) -> dict[str, str]:
    if _CONTROL.search("".join(headers.values())):
        raise ValueError("a header's value cannot hold a line break or control character")
    return {_read_name(name): value for name, value in headers.items()}


@lru_cache(maxsize=256)
def _read_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError("a header's name cannot hold a space, a colon or the like")
    return name.lower()


def _read_url(url: str) -> str:
    locate(url)
    return url


# For settings, so that a mistake is found at start and not by the first request.
Url = Annotated[str, AfterValidator(_read_url)]
Headers = Annotated[dict[str, str], AfterValidator(_read_headers)]
