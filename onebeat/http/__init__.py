"""The one HTTP client, for channels, probes and providers. libcurl does the work."""

import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.message import Message
from email.parser import HeaderParser
from email.utils import mktime_tz, parsedate_tz
from typing import Annotated

from pydantic import AfterValidator

from onebeat.http.curl import HttpError, transfer
from onebeat.http.targets import locate

__all__ = ["Headers", "HttpError", "Response", "Url", "request"]

_DEFAULT_HEADERS = {"user-agent": "Onebeat", "accept-encoding": "identity"}
_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    head: bytes
    """The header lines as they came, after those of any interim reply."""
    body: bytes

    @property
    def headers(self) -> Message:
        """Looked up in any case. Built on demand, since most callers read only the status."""
        lines = re.split(r"(?m)^HTTP/.*\n", self.head.decode("latin-1"))[-1]
        return HeaderParser().parsestr(re.sub(r"\r?\n[ \t]+", " ", lines))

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
    try:
        target = locate(url)
        fields = _DEFAULT_HEADERS | target.headers | _read_headers(headers or {})
    except ValueError as error:
        raise HttpError(str(error)) from None
    if body is None and method in ("POST", "PUT", "PATCH"):
        body = b""
    return Response(*transfer(method, target, fields, body, timeout))


def _read_headers(headers: Mapping[str, str]) -> dict[str, str]:
    if _CONTROL.search("".join(headers.values())):
        raise ValueError("a header's value cannot hold a line break or control character")
    if not all(map(_NAME.fullmatch, headers)):
        raise ValueError("a header's name cannot hold a space, a colon or the like")
    return {name.lower(): value for name, value in headers.items()}


def _read_url(url: str) -> str:
    locate(url)
    return url


# For settings, so that a mistake is found at start and not by the first request.
Url = Annotated[str, AfterValidator(_read_url)]
Headers = Annotated[dict[str, str], AfterValidator(_read_headers)]
