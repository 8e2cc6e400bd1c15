"""A strict client for E2B. Its own SDK takes a 204 or `{}` for the end of a listing."""

import json
import random
import re
import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, ClassVar
from urllib.parse import quote, urlencode

from pydantic import PrivateAttr, field_validator

from onebeat import http
from onebeat.durations import spell
from reconcile.providers import Deadline, Provider, ProviderError, Sandbox

_TIMEOUT = 20.0
_ATTEMPTS = 4
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 10.0
# Older SDKs handed out the sandbox's id with its node's appended. E2B still accepts those.
_WITH_NODE = re.compile(r"([a-z0-9]{20,21})-[a-z0-9]{8}")


class E2B(Provider):
    api_key: str
    url: http.Url = "https://api.e2b.app"
    metadata: dict[str, str] = {}

    ordered: ClassVar[bool] = True
    _quiet_until: float = PrivateAttr(0.0)

    @field_validator("api_key")
    @classmethod
    def _is_one_word(cls, key: str) -> str:
        if not re.fullmatch(r"[!-~]+", key):
            raise ValueError("must be E2B's API key, with no space or line break")
        return key

    def listing(self, since: float | None, deadline: Deadline) -> Iterator[Sandbox]:
        # A resume resets the start time. Oldest first, the sandbox moves ahead of the cursor;
        # newest first, or one state at a time, it would slip behind it.
        query = {"order": "asc", "limit": "100"}
        if since is not None:
            query["startedAfter"] = datetime.fromtimestamp(since, UTC).isoformat()
        if self.metadata:  # E2B unescapes the filter as a whole, then each key and value again.
            escaped = {quote(k, safe=""): quote(v, safe="") for k, v in self.metadata.items()}
            query["metadata"] = urlencode(escaped)
        tokens = set()
        while True:
            response = self._get(f"/v2/sandboxes?{urlencode(query)}", deadline)
            page = _content(response)
            if not isinstance(page, list):
                raise ProviderError("E2B's listing is not a JSON array")
            yield from map(_sandbox, page)
            if not (token := response.headers.get("X-Next-Token")):
                return
            if token in tokens:
                raise ProviderError("E2B's listing leads back to a page that it has given")
            tokens.add(token)
            query["nextToken"] = token

    def find(self, sandbox_id: str, deadline: Deadline) -> Sandbox | None:
        response = self._get(f"/sandboxes/{quote(sandbox_id, safe='')}", deadline)
        # A proxy or a wrong URL answers 404 as well, but not in E2B's words.
        if response.status == 404 and _error(response).get("code") == 404:
            return None
        if response.status == 400:
            return Sandbox(sandbox_id, "invalid id", 0.0)
        return _sandbox(_content(response))

    def listed_as(self, stored_id: str) -> str:
        match = "-" in stored_id and _WITH_NODE.fullmatch(stored_id)
        return match[1] if match else stored_id

    def _get(self, path: str, deadline: Deadline) -> http.Response:
        """The first reply that is not a passing failure. A 429 holds back every thread."""
        url, headers = self.url.rstrip("/") + path, {"X-API-Key": self.api_key}
        failures, pause = 0, _FIRST_PAUSE
        while True:
            while (wait := self._quiet_until - time.monotonic()) > 0:
                if wait > deadline.left():
                    raise ProviderError(f"E2B asks for a pause of {spell(wait)}, past the timeout")
                deadline.sleep(wait)
            try:
                timeout = min(_TIMEOUT, deadline.left())
                response = http.request("GET", url, headers=headers, timeout=timeout)
            except http.HttpError as error:
                failures, cause = failures + 1, f"E2B cannot be reached: {error}"
            else:
                if response.status not in (408, 429) and response.status < 500:
                    return response
                # Being throttled is no failure: only the deadline ends that.
                failures, cause = failures + (response.status != 429), _refusal(response)
                wait = response.retry_after or (pause if response.status == 429 else 0)
                self._quiet_until = max(self._quiet_until, time.monotonic() + wait)
            if failures == _ATTEMPTS or pause > deadline.left():
                raise ProviderError(cause)
            deadline.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, _LONGEST_PAUSE)


# No message quotes a reply: a sandbox's holds its access token, and an error may echo the key.
def _refusal(response: http.Response) -> str:
    hints = {401: "api_key", 403: "api_key", 404: "url"}
    setting = "url" if 300 <= response.status < 400 else hints.get(response.status)
    hint = f"; check reconcile.provider.{setting}" if setting else ""
    return f"E2B answered {response.status}{hint}"


def _content(response: http.Response) -> object:
    if response.status != 200:
        raise ProviderError(_refusal(response))
    return _json(response)


def _error(response: http.Response) -> dict[str, Any]:
    content = _json(response)
    return content if isinstance(content, dict) else {}


def _json(response: http.Response) -> object:
    try:
        return json.loads(response.body)
    except (ValueError, RecursionError):
        raise ProviderError(f"{_refusal(response)}, and the reply is not JSON") from None


def _sandbox(item: Any) -> Sandbox:
    try:
        sandbox_id, started = item["sandboxID"], datetime.fromisoformat(item["startedAt"])
        if sandbox_id and isinstance(sandbox_id, str) and started.tzinfo:
            return Sandbox(sandbox_id, sys.intern(item["state"]), started.timestamp())
    except (KeyError, TypeError, ValueError):
        pass
    raise ProviderError("E2B described a sandbox without a valid sandboxID, state or startedAt")
