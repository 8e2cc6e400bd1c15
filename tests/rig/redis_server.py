"""A Redis that a test can kill, hang and wipe."""

from pathlib import Path

import redis

from onebeat_ops.servers import PrivateRedis


class RedisServer(PrivateRedis):
    """After `kill`, `start` brings it back empty on the same port."""

    def __init__(self, folder: Path, **options) -> None:
        super().__init__(folder, **options)
        self.client = redis.Redis.from_url(self.url, decode_responses=True, socket_timeout=10)

    def hang(self) -> None:
        """Accept connections and answer nothing, until `resume`."""
        self.pause()

    def wipe(self) -> None:
        self.client.flushall()
        self.client.script_flush()

    def kill(self) -> None:
        super().kill()
        self.client.connection_pool.disconnect()
