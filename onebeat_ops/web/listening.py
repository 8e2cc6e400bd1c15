"""Uvicorn, with the limits on a connection that it lacks."""

import asyncio
import signal
import socket
import sys
from typing import Any, cast

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from onebeat.errors import SettingsError
from onebeat_ops.web.gateway import Gateway

LARGEST_HEAD = 256 * 2**10
_IDLE = 120
_LAST_REQUESTS = 10


def serve(gateway: Gateway, host: str, port: int) -> None:
    """Serve until SIGTERM or SIGINT."""
    try:
        name = None if host == "*" else host.strip("[]")
        found = socket.getaddrinfo(name, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        addresses = {address: family for family, *_, address in found}
        sockets = [socket.create_server(each, family=addresses[each]) for each in addresses]
    except (OSError, ValueError) as error:
        raise SettingsError(f"cannot listen on {host}, port {port}: {error}") from None
    config = uvicorn.Config(
        gateway,
        interface="asgi3",
        loop="uvloop",
        http=_Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_keep_alive=_IDLE,
        timeout_graceful_shutdown=_LAST_REQUESTS,
    )
    # Uvicorn raises the signal again once it has stopped. An orderly exit then lets this process
    # finish the deliveries that it has taken on.
    for each in (signal.SIGTERM, signal.SIGINT):
        signal.signal(each, lambda *_: sys.exit())
    print(f"Serving on {host}, port {sockets[0].getsockname()[1]}", flush=True)
    uvicorn.Server(config).run(sockets)


class _Corked:
    """A transport that joins what is written in one turn of the loop.

    Uvicorn writes a reply's head and body apart, and a system call is a fifth of a small request.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop, self._chunks = transport, loop, list[bytes]()
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._chunks:
            self._loop.call_soon(self._flush)
        self._chunks.append(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        chunks, self._chunks = self._chunks, []
        if chunks and not self.is_closing():
            self._transport.write(b"".join(chunks))


class _Connection(HttpToolsProtocol):
    """Uvicorn alone keeps headers of any size, and waits for ever for the rest of a request."""

    _head_size: int | None = None
    _was_heard = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _Corked(transport, self.loop)))
        self._watch = self.loop.call_later(_IDLE, self._close_if_silent)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._was_heard = True
        super().data_received(data)
        if self._head_size is not None:
            self._head_size += len(data)
            if self._head_size > LARGEST_HEAD and not self.transport.is_closing():
                self.send_400_response(f"A request's headers may have {LARGEST_HEAD:,} bytes.")

    def on_message_begin(self) -> None:
        self._head_size = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_size = None
        super().on_headers_complete()

    def _close_if_silent(self) -> None:
        if self._was_heard:
            self._was_heard = False
            self._watch = self.loop.call_later(_IDLE, self._close_if_silent)
        else:
            self.transport.abort()
