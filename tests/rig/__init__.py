"""Real servers and processes for tests and benchmarks. Each is a context manager."""

from onebeat_ops.servers import Process, free_port, is_listening
from tests.rig.pgbouncer import PgBouncer
from tests.rig.postgres import PostgresServer
from tests.rig.proxy import Proxy
from tests.rig.receiver import Answer, Receiver, Request
from tests.rig.redis_server import RedisServer, TlsRedisServer
from tests.rig.site import Site, wait_until_ready
from tests.rig.waiting import SLACK, holds_for, still_running, wait_for

__all__ = [
    "SLACK",
    "Answer",
    "PgBouncer",
    "PostgresServer",
    "Process",
    "Proxy",
    "Receiver",
    "RedisServer",
    "Request",
    "Site",
    "TlsRedisServer",
    "free_port",
    "holds_for",
    "is_listening",
    "still_running",
    "wait_for",
    "wait_until_ready",
]
