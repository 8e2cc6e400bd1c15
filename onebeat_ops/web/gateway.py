"""The ASGI application. It reads each request whole, so that a slow client holds no thread.

Posted alerts go straight to the intake, and every other request goes to Flask.
"""

import re
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import unquote, urlsplit

import a2wsgi
import flask
import msgspec
from werkzeug.middleware.proxy_fix import ProxyFix

from onebeat.runtime import Runtime
from onebeat_ops.web import bearer
from onebeat_ops.web.alertmanager.intake import Intake, Post
from onebeat_ops.web.batching import Batcher

Event = dict[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]

LARGEST_REQUEST = 8 * 2**20
LARGEST_WITHOUT_TOKEN = 256 * 2**10
_LARGEST_BATCH, _LARGEST_SMALL_POST = 64 * 2**10, 4 * 2**10
# While a store hangs, each request in flight waits out one deadline. Others must get past them.
_THREADS = 16
_HEADERS = (b"content-type", b"application/json"), (b"x-content-type-options", b"nosniff")
_is_a_prefix = re.compile(rb"(/[\w.~-]+)*", re.ASCII).fullmatch


class Gateway:
    def __init__(self, runtime: Runtime, app: flask.Flask) -> None:
        self._token = runtime.settings.require_token().encode()
        self._prefix = unquote(urlsplit(runtime.settings.public_url or "").path).rstrip("/")
        take = Intake(runtime).take
        # Two queues, so that an urgent alert never waits behind a bulk load.
        self._small, self._bulk = Batcher(take, _LARGEST_BATCH), Batcher(take, _LARGEST_BATCH)
        # A false scheme or host misleads only its sender: no other site can set these headers.
        behind_proxy: Any = ProxyFix(app, x_for=0, x_proto=1, x_host=1)
        self._flask: Any = a2wsgi.WSGIMiddleware(behind_proxy, _THREADS)

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        headers: dict[bytes, bytes] = dict(scope["headers"])
        has_token = bearer.presents(headers.get(b"authorization", b""), self._token)
        limit = LARGEST_REQUEST if has_token else LARGEST_WITHOUT_TOKEN
        try:
            body = await _read(receive, int(headers.get(b"content-length", 0)), limit)
        except ConnectionError:
            return
        prefix, path = self._split(scope["path"], headers.get(b"x-forwarded-prefix"))
        if body is None:
            who = "a request" if has_token else "a request without the token"
            await _answer(send, 413, f"{who} may have {limit:,} bytes", (b"connection", b"close"))
        elif has_token and path == "/api/v2/alerts" and scope["method"] == "POST":
            client = scope["client"][0] if scope["client"] else ""
            posts = self._small if len(body) <= _LARGEST_SMALL_POST else self._bulk
            await _answer(send, *await posts.submit(Post(body, client), len(body)))
        else:
            await self._pass_on(scope | {"root_path": prefix, "path": prefix + path}, body, send)

    def _split(self, path: str, forwarded: bytes | None) -> tuple[str, str]:
        """The prefix under which a proxy serves us, and the rest. The proxy may have removed it."""
        prefix = self._prefix
        if forwarded is not None and _is_a_prefix(forwarded := forwarded.rstrip(b"/")):
            prefix = forwarded.decode()
        if prefix and f"{path}/".startswith(f"{prefix}/"):
            path = path[len(prefix) :] or "/"
        return prefix, path

    async def _pass_on(self, scope: Event, body: bytes, send: Send) -> None:
        async def receive() -> Event:
            return {"type": "http.request", "body": body}

        framing = b"content-length", b"transfer-encoding"
        scope["headers"] = [pair for pair in scope["headers"] if pair[0] not in framing]
        scope["headers"].append((b"content-length", b"%d" % len(body)))
        await self._flask(scope, receive, send)


async def _read(receive: Receive, announced: int, limit: int) -> bytes | None:
    """None for a body past the limit."""
    chunks, size = [], 0
    while max(announced, size) <= limit:
        event = await receive()
        if event["type"] == "http.disconnect":
            raise ConnectionError
        chunks.append(event["body"])
        size += len(event["body"])
        if not event["more_body"] and size <= limit:
            return b"".join(chunks)
    return None


async def _answer(send: Send, status: int, content: object, *more: tuple[bytes, bytes]) -> None:
    body = msgspec.json.encode(content)
    headers = [*_HEADERS, (b"content-length", b"%d" % len(body)), *more]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
