"""A TCP proxy that puts a faulty network between Onebeat and one of its servers."""

import contextlib
import queue
import socket
import threading
import time
from urllib.parse import urlsplit

from onebeat_ops.servers import HOST, free_port


class Proxy:
    """`url` is the given URL with the proxy's port in place of the server's.

    `round_trip` is the link's latency, in seconds.
    """

    def __init__(self, url: str, round_trip: float = 0) -> None:
        self._delay = round_trip / 2
        self._target = urlsplit(url).port
        self.port = free_port()
        self.url = url.replace(f"{HOST}:{self._target}", f"{HOST}:{self.port}")
        self._flowing = threading.Event()
        self._lock = threading.Lock()
        self._listener = None
        self._sockets = set()

    def start(self):
        """Let traffic through, at first or after `cut` or `hang`."""
        with self._lock:
            if self._listener is None:
                self._listener = socket.create_server((HOST, self.port), backlog=512)
                self._acceptor = _spawn(self._accept, self._listener)
        self._flowing.set()
        return self

    resume = start

    def hang(self) -> None:
        """Accept connections and hold every byte."""
        self._flowing.clear()

    def cut(self) -> None:
        """Drop every connection and refuse new ones."""
        with self._lock:
            listener, self._listener = self._listener, None
            _shut(*self._sockets)
        self._flowing.set()
        if listener:
            # Closing a socket does not wake a thread that is accepting on it.
            with contextlib.suppress(OSError):
                socket.create_connection((HOST, self.port)).close()
            self._acceptor.join()

    def _accept(self, listener: socket.socket) -> None:
        with listener:
            while self._listener is listener:
                _spawn(self._relay, listener.accept()[0], listener)

    def _relay(self, client: socket.socket, listener: socket.socket) -> None:
        with (
            client,
            contextlib.suppress(OSError),
            socket.create_connection((HOST, self._target)) as server,
        ):
            with self._lock:
                if self._listener is not listener:
                    return
                self._sockets |= {client, server}
            answers = _spawn(self._copy, server, client)
            self._copy(client, server)
            answers.join()
            with self._lock:
                self._sockets -= {client, server}

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            chunks = iter(lambda: source.recv(65536), b"")
            for data in _delayed(chunks, self._delay) if self._delay else chunks:
                self._flowing.wait()
                sink.sendall(data)
        _shut(source, sink)

    __enter__ = start

    def __exit__(self, *_) -> None:
        self.cut()


def _delayed(chunks, delay: float):
    """Each chunk `delay` after it came, however many are on their way at once."""
    on_the_way = queue.SimpleQueue()

    def read() -> None:
        with contextlib.suppress(OSError):
            for data in chunks:
                on_the_way.put((time.monotonic() + delay, data))
        on_the_way.put(None)

    _spawn(read)
    for due, data in iter(on_the_way.get, None):
        time.sleep(max(due - time.monotonic(), 0))
        yield data


def _spawn(target, *args) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread


def _shut(*sockets: socket.socket) -> None:
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
