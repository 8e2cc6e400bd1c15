"""A simulated sandbox provider that speaks E2B's protocol on loopback."""

import base64
import json
import random
import re
import socket
import string
import threading
import time
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from typing import Any, Literal, Self
from urllib.parse import parse_qsl, unquote, unquote_plus, urlsplit

Route = Literal["list", "get"]
PAGE = 100


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Box:
    id: str
    state: str
    started_at: float
    metadata: Mapping[str, str]
    listed: bool = True


class Simulator:
    """Serves while it is entered as a context manager. Any thread may change its sandboxes.

    `requests` counts "list" and "get" requests, and "listing": those for a listing's first page.
    `before(route, target)` is called ahead of each answer, and may return a Reply in its place.
    """

    api_key = "e2b_" + "0" * 40

    def __init__(self, latency: float = 0.0, seed: int = 0, port: int = 0) -> None:
        self.latency = latency
        self.page_size = PAGE
        self.requests: Counter[str] = Counter()
        self.before: Callable[[Route, str], Reply | None] = lambda route, target: None
        self._random = random.Random(seed)
        self._lock = threading.RLock()
        self._boxes: dict[str, Box] = {}
        self._newest_first: list[Box] | None = None
        self._faults: dict[Route, list[Reply]] = {"list": [], "get": []}
        self._server = _Server(self, port)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def start(
        self,
        sandbox_id: str | None = None,
        *,
        state: str = "running",
        age: float = 0.0,
        metadata: Mapping[str, str] | None = None,
    ) -> str:
        """Add a sandbox that started `age` seconds ago, and return its id."""
        with self._lock:
            letters = self._random.choices(string.ascii_lowercase + string.digits, k=20)
            sandbox_id = sandbox_id or "i" + "".join(letters)
            self._put(Box(sandbox_id, state, round(time.time() - age, 6), metadata or {}))
        return sandbox_id

    def pause(self, sandbox_id: str) -> None:
        self.change(sandbox_id, state="paused")

    def resume(self, sandbox_id: str) -> None:
        """As at E2B, this resets the start time, which moves the sandbox within the listing."""
        self.change(sandbox_id, state="running", started_at=round(time.time(), 6))

    def kill(self, sandbox_id: str) -> None:
        with self._lock:
            del self._boxes[sandbox_id]
            self._newest_first = None

    def change(self, sandbox_id: str, **fields: Any) -> None:
        """Set any field of a Box. E2B does not list a sandbox while it takes a snapshot of it."""
        with self._lock:
            self._put(replace(self._boxes[sandbox_id], **fields))

    def states(self) -> dict[str, str]:
        with self._lock:
            return {box.id: box.state for box in self._boxes.values()}

    def drift(self, count: int = 1) -> dict[str, str]:
        """Pause, resume or kill `count` sandboxes. Returns their new states; a dead one is gone."""
        with self._lock:
            chosen = self._random.sample(list(self._boxes.values()), min(count, len(self._boxes)))
            for box in chosen:
                toggle = self.pause if box.state == "running" else self.resume
                (self.kill if self._random.random() < 0.25 else toggle)(box.id)
            states = self.states()
        return {box.id: states.get(box.id, "gone") for box in chosen}

    def fail(self, route: Route, reply: Reply, times: int = 1) -> None:
        """Answer the next requests of a route with `reply`. Status 0 drops the connection."""
        with self._lock:
            self._faults[route] += [reply] * times

    def answer(self, target: str, api_key: str | None) -> Reply:
        address = urlsplit(target)
        query = dict(parse_qsl(address.query))
        if address.path != "/v2/sandboxes" and not address.path.startswith("/sandboxes/"):
            return error(404, "no matching operation was found")
        if api_key != self.api_key:
            return error(401, "Invalid API key")
        route: Route = "list" if address.path == "/v2/sandboxes" else "get"
        with self._lock:
            self.requests[route] += 1
            if route == "list" and not query.keys() & {"nextToken", "startedAfter"}:
                self.requests["listing"] += 1
        time.sleep(self.latency)
        if reply := self.before(route, target):
            return reply
        with self._lock:
            if self._faults[route]:
                return self._faults[route].pop(0)
            if route == "get":
                return self._get(unquote(address.path.removeprefix("/sandboxes/")))
            try:
                return self._list(query)
            except ValueError as cause:
                return error(400, f"Invalid parameter: {cause}")

    def _put(self, box: Box) -> None:
        self._boxes[box.id] = box
        self._newest_first = None

    def _get(self, sandbox_id: str) -> Reply:
        if not re.fullmatch(r"[a-z0-9]+(-[^-]*)?", sandbox_id):
            return error(400, "Invalid sandbox ID")
        if box := self._boxes.get(sandbox_id.partition("-")[0]):
            return _json(200, _describe(box) | {"envdAccessToken": f"access-token-{box.id}"})
        return error(404, f"Sandbox \"{sandbox_id}\" doesn't exist or you don't have access to it")

    def _list(self, query: Mapping[str, str]) -> Reply:
        limit, order = int(query.get("limit", PAGE)), query.get("order", "desc")
        if not 1 <= limit <= PAGE or order not in ("asc", "desc"):
            raise ValueError("limit or order")
        states = query["state"].split(",") if "state" in query else None
        # E2B unescapes the filter as a whole, and then each key and value once more.
        pairs = [pair.split("=") for pair in unquote_plus(query.get("metadata", "")).split("&")]
        wanted = {unquote_plus(k): unquote_plus(v) for k, v in pairs} if "metadata" in query else {}
        matches = (
            box
            for box in self._walk(query, ascending=order == "asc")
            if box.listed
            and (states is None or box.state in states)
            and wanted.items() <= box.metadata.items()
        )
        page = list(islice(matches, min(limit, self.page_size)))
        headers = {}
        if next(matches, None):
            cursor = f"{_spell(page[-1].started_at)}__{page[-1].id}"
            headers["X-Next-Token"] = base64.urlsafe_b64encode(cursor.encode()).decode()
        return _json(200, [_describe(box) for box in page], headers)

    def _walk(self, query: Mapping[str, str], ascending: bool) -> Iterable[Box]:
        """The sandboxes beyond the query's cursor and start time, in its order."""
        if self._newest_first is None:
            self._newest_first = sorted(self._boxes.values(), key=_place)
        boxes = self._newest_first
        first, end = 0, len(boxes)
        if "startedAfter" in query:
            end = bisect_right(boxes, -_read(query["startedAfter"]), key=lambda b: -b.started_at)
        if "nextToken" in query:
            moment, last_id = base64.urlsafe_b64decode(query["nextToken"]).decode().split("__")
            if ascending:
                end = min(end, bisect_left(boxes, (-_read(moment), last_id), key=_place))
            else:
                first = bisect_right(boxes, (-_read(moment), last_id), key=_place)
        return (boxes[i] for i in (range(end - 1, -1, -1) if ascending else range(first, end)))


def error(status: int, message: str = "Simulated fault", retry_after: int | None = None) -> Reply:
    """An error as E2B words it."""
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return _json(status, {"code": status, "message": message}, headers)


def _json(status: int, content: object, headers: Mapping[str, str] | None = None) -> Reply:
    return Reply(status, json.dumps(content).encode(), headers or {})


def _place(box: Box) -> tuple[float, str]:
    return -box.started_at, box.id


def _spell(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat().replace("+00:00", "Z")


def _read(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()


def _describe(box: Box) -> dict[str, object]:
    return {
        "sandboxID": box.id,
        "templateID": "base",
        "clientID": "00000000",
        "state": box.state,
        "startedAt": _spell(box.started_at),
        "endAt": "2100-01-01T00:00:00Z",
        "expiresAt": None,
        "pausedRetentionSeconds": None,
        "cpuCount": 2,
        "memoryMB": 512,
        "diskSizeMB": 10240,
        "envdVersion": "0.4.0",
        "metadata": dict(box.metadata),
    }


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, simulator: Simulator, port: int) -> None:
        self.simulator = simulator
        self.clients: set[socket.socket] = set()
        super().__init__(("127.0.0.1", port), _Handler)

    def server_close(self) -> None:
        super().server_close()
        for client in list(self.clients):  # or kept-alive connections would still be answered
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        self.server.clients.add(self.connection)
        with suppress(ConnectionError):
            super().handle()
        self.server.clients.discard(self.connection)

    def do_GET(self) -> None:
        reply = self.server.simulator.answer(self.path, self.headers["X-API-Key"])
        if not reply.status:
            self.close_connection = True
            return
        self.send_response(reply.status)
        usual = {"Content-Type": "application/json", "Content-Length": str(len(reply.body))}
        for name, value in {**usual, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are counted, not logged."""
