"""A webhook receiver that costs almost nothing, in a process of its own.

`GET /N` answers, once N alerts have arrived, with the time at which the last of them did.
"""

import asyncio
import sys
import time
from pathlib import Path

import httptools
import urllib3

from onebeat_ops.servers import HOST, Process, free_port, is_listening


class Sink(Process):
    def __init__(self, folder: Path, delay: float = 0) -> None:
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}"
        command = [sys.executable, "-m", __name__, str(self.port), str(delay)]
        super().__init__(command, folder / "sink.log", cwd=Path(__file__).parent.parent)
        self._http = urllib3.PoolManager(timeout=600, retries=False)
        self.expected = 0

    def start(self):
        return super().start().wait_until(lambda: is_listening(self.port))

    def wait_for_more(self, count: int) -> float:
        """When the next `count` alerts had all arrived, by `time.time()`."""
        self.expected += count
        at, arrived = self._http.request("GET", f"{self.url}/{self.expected}").data.split()
        assert int(arrived) == self.expected, f"{int(arrived)} came, not {self.expected}"
        return float(at)


class _Connection(asyncio.Protocol):
    arrived, last_at, waiting, delay = 0, 0.0, None, 0.0

    def connection_made(self, transport) -> None:
        self.transport, self.parser = transport, httptools.HttpRequestParser(self)

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def on_url(self, url: bytes) -> None:
        self.url, self.body = url, b""

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        shared = _Connection
        if self.parser.get_method() == b"GET":
            shared.waiting = self, int(self.url[1:])
        else:
            if b"onebeat_" not in self.body:
                shared.arrived, shared.last_at = shared.arrived + 1, time.time()
            if shared.delay:
                asyncio.get_running_loop().call_later(shared.delay, self.answer, b"")
            else:
                self.answer(b"")
        if shared.waiting and shared.arrived >= shared.waiting[1]:
            shared.waiting[0].answer(f"{shared.last_at} {shared.arrived}".encode())
            shared.waiting = None

    def answer(self, body: bytes) -> None:
        self.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


async def _serve(port: int) -> None:
    server = await asyncio.get_running_loop().create_server(_Connection, HOST, port, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    _Connection.delay = float(sys.argv[2])
    asyncio.run(_serve(int(sys.argv[1])))
