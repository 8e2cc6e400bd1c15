"""A Redis client whose every call ends within 1.5 s of wall time.

redis-py makes the connection (TLS, password, Sentinel) on a thread. Commands then go straight
over its socket, each read timed by what is left of the deadline.
"""

import contextlib
import hashlib
import socket
import time
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hiredis

from onebeat.breaker import Breaker
from onebeat.errors import Unavailable, describe
from onebeat.redis_dialer import DEADLINE, dialer
from onebeat.settings import Settings
from onebeat.threads import within

__all__ = ["DEADLINE", "Argument", "Command", "Redis", "Script", "Subscription"]

_NOT_SET = "Redis is not in use: redis_url is not set"
_QUIET_SECONDS = 5.0
_DRAIN_SECONDS = 0.05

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
        # Dropping the connection closes the socket, and never shuts it down across a fork.
        self._connection = connection
        self._socket: socket.socket = connection._sock
        self._reader = hiredis.Reader(encoding="utf-8")
        self._unread = 0

    def tell(self, commands: Sequence[Command], deadline: float) -> None:
        self._socket.settimeout(max(deadline - time.monotonic(), 1e-6))
        self._socket.sendall(b"".join(map(hiredis.pack_command, commands)))  # type: ignore[arg-type]
        self._unread += len(commands)

    def receive(self, timeout: float) -> list[Any]:
        """The whole replies after one read, which may be none."""
        self._socket.settimeout(max(timeout, 1e-6))
        data = self._socket.recv(65536)
        if not data:
            raise ConnectionResetError("the server closed the connection")
        self._reader.feed(data)
        replies = []
        while (reply := self._reader.gets()) is not False:
            replies.append(reply)
        return replies

    def ask(self, commands: Sequence[Command], deadline: float) -> list[Any]:
        self.tell(commands, deadline)
        replies: list[Any] = []
        while len(replies) < self._unread:
            replies += self.receive(deadline - time.monotonic())
        self._unread = 0
        return replies[-len(commands) :]

    def close(self) -> None:
        self._connection.disconnect()

    def abandon(self) -> None:
        self._socket.close()


class Subscription:
    """A connection that listens on one channel. One thread waits on it, and any may close it."""

    def __init__(self, link: _Link, channel: str, deadline: float) -> None:
        self._link, self._called = link, False
        self._heard_at, self._pinged = time.monotonic(), False
        link.tell([("SUBSCRIBE", channel)], deadline)
        while not (replies := link.receive(deadline - time.monotonic())):
            pass
        if isinstance(replies[0], hiredis.ReplyError):
            raise replies[0]
        self._note(replies)

    def wait(self, timeout: float) -> bool:
        """Whether any message came within `timeout`. Takes all that have come.

        Raises `Unavailable` once the connection is lost, or has left a PING unanswered.
        """
        began = time.monotonic()
        deadline = began + timeout
        try:
            # First what has piled up, since finding that there is no more takes a millisecond.
            # A stream that never pauses must not keep the caller here.
            while self._listen(0) and time.monotonic() < began + _DRAIN_SECONDS:
                pass
            while not self._called and (left := deadline - time.monotonic()) > 0:
                self._listen(min(left, _QUIET_SECONDS))
        except OSError as error:
            raise Unavailable(f"Redis is unavailable: {describe(error)}") from None
        called, self._called = self._called, False
        return called

    def close(self) -> None:
        self._link.close()

    def abandon(self) -> None:
        """In a forked child: drop the descriptor, and leave the parent's connection as it is."""
        self._link.abandon()

    def _listen(self, timeout: float) -> bool:
        """Whether anything was read."""
        try:
            self._note(self._link.receive(timeout))
        except TimeoutError:
            if (now := time.monotonic()) - self._heard_at >= _QUIET_SECONDS:
                if self._pinged:
                    raise
                self._link.tell([("PING",)], now + DEADLINE)
                self._heard_at, self._pinged = now, True
            return False
        return True

    def _note(self, replies: list[Any]) -> None:
        self._heard_at, self._pinged = time.monotonic(), False
        self._called |= any(isinstance(one, list) and one[0] == "message" for one in replies)


class Redis:
    """Raises `Unavailable` for anything but a timely answer. Safe to share between threads."""

    def __init__(self, settings: Settings, app: Any = None) -> None:
        """If `settings` name the Redis of the Celery `app`, it is reached as the app reaches it."""
        self.prefix = f"{settings.namespace}:"
        self.configured = settings.redis_url is not None
        """False on a laptop that has no Redis. Every call then raises `Unavailable` at once."""
        self._idle: list[_Link] = []
        self._subscriptions: weakref.WeakSet[Subscription] = weakref.WeakSet()
        self._breaker = Breaker("Redis", self._probe, pause=0.1)
        self._offset: float | None = None
        self.connections_made = 0
        if self.configured:
            self._dial = dialer(settings, app)
        else:
            self._breaker.fault = _NOT_SET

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

    def subscribe(self, channel: str) -> Subscription:
        """Listen on a connection of its own. A failure here does not count as Redis's outage."""
        self._breaker.check()
        deadline = time.monotonic() + DEADLINE
        try:
            subscription = Subscription(_Link(within(DEADLINE, self._dial)), channel, deadline)
        except Exception as error:
            raise Unavailable(f"Redis is unavailable: {describe(error)}") from None
        self._subscriptions.add(subscription)
        return subscription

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
        self._idle.clear()

    def abandon(self) -> None:
        self._idle.clear()
        for subscription in self._subscriptions:
            subscription.abandon()

    def _ask(self, commands: Sequence[Command], deadline: float) -> tuple[_Link, list[Any]]:
        try:
            link = self._idle.pop()
            replies = link.ask(commands, deadline)
        except TimeoutError:
            raise
        except (IndexError, OSError):
            # An idle connection dies with a restart or a proxy's timeout. That is no outage.
            link = _Link(within(deadline - time.monotonic(), self._dial))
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
