"""Slows down the guessing of the token.

Only different wrong tokens count, so a client with an outdated token never locks out those that
share its address. Redis adds up the replicas' counts. Without it, each replica keeps its own.
"""

import contextlib
import hashlib
import hmac
import math
import threading
import time
from dataclasses import dataclass, field

from onebeat.errors import Unavailable
from onebeat.runtime import Runtime

ALLOWED = 10
PERIOD = 60
_MOST_ADDRESSES = 10_000


@dataclass
class _Tries:
    ends_at: float
    digests: set[str] = field(default_factory=set)
    count: int = 0


class Guesses:
    """An address that has tried `ALLOWED` wrong tokens waits for the end of its `PERIOD`."""

    def __init__(self, runtime: Runtime) -> None:
        self._redis, self._secret = runtime.redis, runtime.settings.require_token().encode()
        self._by_address: dict[str, _Tries] = {}
        self._lock = threading.Lock()

    def wait(self, address: str) -> int:
        """The seconds until this address may present a token again. Asks no store."""
        tries = self._by_address.get(address)
        is_spent = tries is not None and tries.count >= ALLOWED
        return max(math.ceil(tries.ends_at - time.monotonic()), 0) if tries and is_spent else 0

    def note_wrong(self, address: str, guess: bytes) -> None:
        digest, now = hmac.new(self._secret, guess, hashlib.sha256).hexdigest(), time.monotonic()
        with self._lock:
            tries = self._by_address.pop(address, None)
            tries = tries if tries and tries.ends_at > now else _Tries(now + PERIOD)
            self._by_address[address] = tries
            if len(self._by_address) > _MOST_ADDRESSES:
                del self._by_address[next(iter(self._by_address))]
            if digest in tries.digests:
                return
            tries.digests.add(digest)
            tries.count = max(tries.count, len(tries.digests))
        key = self._redis.key(f"guesses:{address}")
        with contextlib.suppress(Unavailable):
            _, count, left = self._redis.call_all(
                [("SADD", key, digest), ("SCARD", key), ("TTL", key)]
            )
            if left < 0:
                self._redis.call("EXPIRE", key, PERIOD)
            tries.count = max(tries.count, count)
