import time

import pytest

from onebeat.redis_client import Redis
from tests.jobs.project import Project
from tests.jobs.shop import Shop


@pytest.fixture
def project(site, redis_server):
    """Write the project's tasks.py, and return what reads its notes."""
    return lambda code, broker=redis_server.url: Project(site, broker, code)


@pytest.fixture
def shop(site, redis_server, clock):
    site.activate()
    shop = Shop(redis_server)
    yield shop
    shop.stop()


@pytest.fixture
def clock(monkeypatch):
    """Moves Redis's clock, as every part of this process reads it."""
    clock = Clock()
    read = Redis.sync_clock
    now = Redis.now
    monkeypatch.setattr(Redis, "sync_clock", lambda self: read(self) + clock.ahead)
    monkeypatch.setattr(Redis, "now", lambda self: now(self) + clock.ahead)
    return clock


class Clock:
    def __init__(self):
        # A minute into an hour, and in the future, so that nothing expires by Redis's real clock.
        self.hour = (time.time() // 86400 + 2) * 86400
        self.set(60)

    def set(self, seconds_past_the_hour):
        self.ahead = self.hour + seconds_past_the_hour - time.time()
