"""A Redis client whose every call ends within 1.5 s of wall time.

redis-py makes the connection (TLS, password, Sentinel) on a thread. Commands then go straight
over its socket, each read timed by what is left of the deadline.
"""

import contextlib
import hashlib
import socket
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import hiredis

from onebeat.breaker import Breaker
from onebeat.errors import SettingsError, Unavailable, describe
from onebeat.settings import Settings
from onebeat.threads import within

DEADLINE = 1.5
# Short enough to pass over a hung sentinel within the deadline.
SENTINEL_OPTIONS = {"socket_timeout": 0.4, "socket_connect_timeout": 0.4, "retry": None}

Argument = str | int | float
Command = tuple[Argument, ...]

_SOURCES: dict[Argument, str] = {}


class Script:
    """The Lua file `name`.lua in the folder lua/ beside the module at `beside`."""

    def __init__(self, beside: str, name: str) -> None:
        source = (Path(beside).parent / "lua" / f"{name}.lua").read_text()
        self._sha = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
        _SOURCES[self._sha] = source

    def __call__(self, keys: Sequence[str], args: Sequence[Argument] = ()) -> Command:
        return ("EVALSHA", self._sha, len(keys), *keys, *args)


class _Link:
    """One connection, used by one thread at a time."""

    def __init__(self, connection: Any) -> None:
        connection.connect()
        # Dropping the connection closes the socket, and never shuts it down across a fork.
        self._connection = connection
        self._socket: socket.socket = connection._sock
        self._reader = hiredis.Reader(encoding="utf-8")
        self._unread = 0

    def tell(self, commands: Sequence[Command], deadline: float) -> None:
        self._socket.settimeout(max(deadline - time.monotonic(), 1e-6))
        self._socket.sendall(b"".join(map(hiredis.pack_command, commands)))  # type: ignore[arg-type]
        self._unread += len(commands)

    def ask(self, commands: Sequence[Command], deadline: float) -> list[Any]:
        self.tell(commands, deadline)
        replies = []
        while True:
            data = self._socket.recv(65536)
            if not data:
                raise ConnectionResetError("the server closed the connection")
            self._reader.feed(data)
            while (reply := self._reader.gets()) is not False:
                replies.append(reply)
                if len(replies) == self._unread:
                    self._unread = 0
                    return replies[-len(commands) :]
            self._socket.settimeout(max(deadline - time.monotonic(), 1e-6))


class Redis:
    """Raises `Unavailable` for anything but a timely answer. Safe to share between threads."""

    def __init__(self, settings: Settings, name: str = "Redis") -> None:
        self.prefix = f"{settings.namespace}:"
        self._dial = _dialer(settings)
        self._idle: list[_Link] = []
        self._breaker = Breaker(name, self._probe, pause=0.1)
        self._offset: float | None = None
        self.connections_made = 0

    @property
    def up(self) -> bool:
        """False from a failure until Redis is seen to answer again."""
        return self._breaker.fault is None

    def key(self, name: str) -> str:
        return self.prefix + name

    def call(self, *command: Argument) -> Any:
        return self.call_all((command,))[0]

    def run(self, script: Script, keys: Sequence[str], args: Sequence[Argument] = ()) -> Any:
        return self.call_all((script(keys, args),))[0]

    def call_all(self, commands: Sequence[Command]) -> list[Any]:
        """The replies to several commands, in one round trip."""
        self._breaker.check()
        try:
            link, replies = self._ask(commands, time.monotonic() + DEADLINE)
        except Exception as error:
            self._idle.clear()
            raise self._breaker.trip(error) from None
        self._idle.append(link)
        return replies

    def tell(self, commands: Sequence[Command]) -> None:
        """Send commands that may be lost, on an open connection, and wait for no reply."""
        with contextlib.suppress(IndexError, OSError):
            link = self._idle.pop()
            link.tell(commands, time.monotonic() + DEADLINE)
            self._idle.append(link)

    def now(self) -> float:
        """Redis's clock, carried forward from its last reading, or ours if there was none."""
        return time.time() if self._offset is None else time.monotonic() + self._offset

    def set_clock(self, now: float) -> None:
        self._offset = now - time.monotonic()

    def sync_clock(self) -> float:
        seconds, microseconds = self.call("TIME")
        self.set_clock(now := int(seconds) + int(microseconds) / 1e6)
        return now

    def fresh_now(self) -> float:
        """A new reading of Redis's clock, or the best that we have without it."""
        try:
            return self.sync_clock()
        except Unavailable:
            return self.now()

    def close(self) -> None:
        self._breaker.close()
        self.abandon()

    def abandon(self) -> None:
        self._idle.clear()

    def _ask(self, commands: Sequence[Command], deadline: float) -> tuple[_Link, list[Any]]:
        try:
            link = self._idle.pop()
            replies = link.ask(commands, deadline)
        except TimeoutError:
            raise
        except (IndexError, OSError):
            # An idle connection dies with a restart or a proxy's timeout. That is no outage.
            link = within(deadline - time.monotonic(), lambda: _Link(self._dial()))
            self.connections_made += 1
            replies = link.ask(commands, deadline)
        for i, reply in enumerate(replies):
            if isinstance(reply, hiredis.ReplyError):
                if str(reply).startswith("NOSCRIPT"):
                    in_full = ("EVAL", _SOURCES[commands[i][1]], *commands[i][2:])
                    (replies[i],) = link.ask([in_full], deadline)
                if isinstance(replies[i], hiredis.ReplyError):
                    raise replies[i]
        return link, replies

    def _probe(self) -> None:
        # A write, because a full or read-only Redis still answers PING.
        self._ask([("SET", self.key("probe"), 1, "EX", 1)], time.monotonic() + DEADLINE)


def _dialer(settings: Settings) -> Callable[[], Any]:
    """A function that makes an unopened redis-py connection to the current master."""
    import redis

    options: dict[str, Any] = {"socket_timeout": DEADLINE, "protocol": 2}
    urls = settings.redis_url.split(";") if settings.redis_url.startswith("sentinel") else []
    url = urls[0].replace("sentinel", "redis", 1) if urls else settings.redis_url
    try:
        pool = redis.ConnectionPool.from_url(url, **options)
        connect, options = pool.connection_class, dict(pool.connection_kwargs)
        if isinstance(level := options.get("ssl_cert_reqs"), str):  # Celery spells it CERT_NONE.
            options["ssl_cert_reqs"] = level.lower().removeprefix("cert_")
        connect(**options)
    except (ValueError, TypeError, redis.RedisError) as error:
        raise SettingsError(f"redis_url: {describe(error)}") from None
    if not urls:
        return lambda: connect(**options)

    sentinel = redis.Sentinel(
        [(one.hostname or "", one.port or 26379) for one in map(urlsplit, urls)],
        sentinel_kwargs={"password": settings.sentinel_password, **SENTINEL_OPTIONS},
    )

    def dial_master() -> Any:
        host, port = sentinel.discover_master(settings.sentinel_master or "")
        return connect(**options | {"host": host, "port": port})

    return dial_master
