"""A POST of JSON, with its failures as a channel's."""

from collections.abc import Callable, Container, Mapping
from http.client import responses
from typing import Any

from pydantic_core import from_json, to_json

from alerts.channels.channel import ChannelError, time_left
from onebeat import http

Explain = Callable[[Any], tuple[str, float | None]]
"""Reads a service's JSON error: its words, and the seconds that it asks to wait."""


def post(
    url: str,
    payload: Mapping[str, Any] | bytes,
    *,
    final: Container[int] = (),
    headers: Mapping[str, str] | None = None,
    explain: Explain | None = None,
    timeout: float | None = None,
) -> None:
    """Raises ChannelError unless the status is 2xx. A status in `final` is not tried again.

    With no `timeout`, the request has what is left of its channel's.
    """
    timeout = time_left() if timeout is None else timeout
    body = payload if isinstance(payload, bytes) else to_json(payload)
    headers = {"content-type": "application/json", **(headers or {})}
    try:
        response = http.request("POST", url, headers=headers, body=body, timeout=timeout)
    except http.HttpError as error:
        raise ChannelError(str(error)) from None
    if 200 <= response.status < 300:
        return
    words, wait = _explanation(response, explain)
    text = f"HTTP {response.status} {responses.get(response.status, '')}".strip()
    raise ChannelError(
        f"{text}: {words}" if words else text,
        final=response.status in final,
        retry_after=wait or response.retry_after,
    )


def _explanation(response: http.Response, explain: Explain | None) -> tuple[str, float | None]:
    """Only a service's own words are kept: the error page of a server may quote the secret URL."""
    if response.body.replace(b"_", b"").isalpha() and b"_" in response.body[:60]:
        return response.body[:60].decode(), None
    if explain is None:
        return "", None
    try:
        words, wait = explain(from_json(response.body, allow_inf_nan=False))
        return " ".join(words.split())[:200], max(float(wait), 0.0) if wait else None
    except (ValueError, LookupError, TypeError, AttributeError):
        return "", None
