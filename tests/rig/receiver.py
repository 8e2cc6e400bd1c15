"""A local HTTP server that stands in for a channel: it records, and answers as it is told."""

import contextlib
import json
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from email.message import Message
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from onebeat_ops.servers import HOST, free_port
from tests.rig.waiting import wait_for


@dataclass(frozen=True)
class Answer:
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | str | dict | list = b"ok"
    delay: float = 0
    hang: bool = False  # until Receiver.release()
    drop: bool = False  # close the connection in place of answering


@dataclass
class Request:
    time: float  # time.time() on arrival
    method: str
    path: str
    headers: Message
    body: bytes
    client_port: int
    status: int | None = None  # None until it is answered

    @cached_property
    def json(self):
        return json.loads(self.body)


class Receiver:
    """Answers come from `script(...)` first, then from `answer`: an Answer or a function."""

    def __init__(self) -> None:
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}"
        self.requests: list[Request] = []
        self.answer: Answer | Callable[[Request], Answer] = Answer()
        self._script: deque[Answer] = deque()
        self._released = threading.Event()
        self._connections: set[socket.socket] = set()
        self._server = None

    def script(self, *answers: Answer | int) -> None:
        """Give these answers, or statuses, to the next requests."""
        self._script.extend(Answer(each) if isinstance(each, int) else each for each in answers)

    def release(self) -> None:
        """Answer the requests that hang now."""
        released, self._released = self._released, threading.Event()
        released.set()

    @property
    def accepted(self) -> list[Request]:
        return [each for each in self.requests if each.status and each.status < 300]

    def alerts(self, kind: str | None = None, type: str = "alert.firing") -> list[dict]:
        """The data of accepted webhooks. Onebeat's own kinds are left out unless named."""
        found = [r.json["data"] for r in self.accepted if r.body and r.json.get("type") == type]
        if kind:
            return [each for each in found if each["kind"] == kind]
        return [each for each in found if not each["kind"].startswith("onebeat_")]

    def wait_for_alerts(self, count=1, kind=None, type="alert.firing", timeout=30) -> list[dict]:
        __tracebackhide__ = True
        what = f"{count} {type} of {kind or 'any kind'}"
        wait_for(lambda: len(self.alerts(kind, type)) >= count, timeout, what)
        return self.alerts(kind, type)

    def start(self):
        self._server = _Server((HOST, self.port), _Handler)
        self._server.receiver = self
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def stop(self) -> None:
        """Refuse connections until `start`."""
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.release()

    def _take(self, request: Request) -> Answer:
        released = self._released
        try:
            answer = self._script.popleft()
        except IndexError:
            answer = self.answer
        self.requests.append(request)
        if callable(answer):
            answer = answer(request)
        if answer.hang or answer.delay:
            released.wait(None if answer.hang else answer.delay)
        return answer

    __enter__ = start

    def __exit__(self, *_) -> None:
        self.stop()


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        connections = self.server.receiver._connections
        connections.add(self.connection)
        with contextlib.suppress(OSError):  # tests kill senders in mid-request
            super().handle()
        connections.discard(self.connection)

    def respond(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionResetError
        port = self.client_address[1]
        request = Request(time.time(), self.command, self.path, self.headers, body, port)
        answer = self.server.receiver._take(request)
        if answer.drop:
            raise ConnectionResetError
        request.status = answer.status
        self.wfile.write(_encode(answer, with_body=self.command != "HEAD"))

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = respond


def _encode(answer: Answer, with_body: bool) -> bytes:
    body, headers = answer.body, answer.headers
    if isinstance(body, dict | list):
        body, headers = json.dumps(body), {"Content-Type": "application/json", **headers}
    if isinstance(body, str):
        body = body.encode()
    if answer.status == 204 or not with_body:
        body = b""
    lines = "".join(f"{k}: {v}\r\n" for k, v in {"Content-Length": len(body), **headers}.items())
    return f"HTTP/1.1 {answer.status} Answer\r\n{lines}\r\n".encode() + body
