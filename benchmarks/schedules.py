"""Stored entries beside django-celery-beat and RedBeat, watched from the queue. No worker runs.

Lateness runs from a scheduler's own due time to the message's arrival, and for a message that
never came, to the end of the edits. The peers poll every second, which is not their default.
No peer is waited for long: its rate is taken over at most `_WATCHED` seconds, and for that
django-celery-beat's table holds only the entries that are due, which favours it.
"""

import json
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

from alerts import watchdog
from benchmarks import schedule_stores as stores
from benchmarks.figures import Figure
from benchmarks.schedule_stores import PROBES, Contender
from onebeat import runtime
from onebeat_ops.answers import status
from tests.rig import PostgresServer, Process, RedisServer, Site, wait_for

_WATCHED = 4.0
_EDITS = """
import itertools, time, store
store.edit(0)
print("editing")
began = time.time()
for i in itertools.count(1):
    store.edit(i % 1000)
    print(i)
    time.sleep(max(began + i / 100 - time.time(), 0))
"""


class Steady(NamedTuple):
    start: float
    memory: float
    lateness: float


class Bench:
    def __init__(self, site: Site, redis: RedisServer, contender: Contender) -> None:
        self.site, self._queue, self._contender = site, redis.client, contender

    def call(self, call: str) -> str:
        return str(self.site.python(f"import store; store.{call}", timeout=300).stdout)

    @contextmanager
    def beat(self, queue: str) -> Iterator[tuple[Process, float]]:
        """A beat that has published to `queue`, and how long after its start that was."""
        self._queue.delete("probe", "celery")
        began = time.time()
        beat = self.site.spawn("celery", "-A", "shop", "beat")
        while not self._queue.llen(queue):
            if time.time() > began + 120 or not beat.alive:
                raise RuntimeError(f"{self._contender.name} published nothing")
            time.sleep(0.005)
        yield beat, time.time() - began
        if not beat.alive:
            raise RuntimeError(f"{self._contender.name} ended:\n{beat.output()[-2000:]}")
        beat.kill()

    def steady(self) -> Steady:
        with self.beat("probe") as (beat, start):
            editor = self.site.spawn_python(_EDITS).wait_for_text("editing")
            lateness = self._lateness()
            editor.kill()
            return Steady(start, psutil.Process(beat.pid).memory_info().rss / 2**20, lateness)

    def rate(self, count: int) -> float:
        """From the first of `count` messages that are due together to the last."""
        self.call(f"burst({count}, {self._contender.is_onebeat})")
        with self.beat("celery"):
            began, first = time.time(), self._queue.llen("celery")
            patience = 60 if self._contender.is_onebeat else _WATCHED
            while (queued := self._queue.llen("celery")) < count and time.time() < began + patience:
                time.sleep(0.005)
            return float((queued - first) / (time.time() - began))

    def _lateness(self) -> float:
        """The 99th percentile, in ms. A peer's probe is due a second after its last publish."""
        began, late = time.time(), []
        due = dict.fromkeys(range(PROBES), began + 1)
        while time.time() < began + _WATCHED:
            if popped := self._queue.brpop("probe", 0.1):
                headers = json.loads(popped[1])["headers"]
                probe, published_at = headers["stamp"]
                if ticket := headers.get("onebeat_run"):
                    due[probe] = json.loads(ticket)[4]
                if min(published_at, due[probe]) > began:
                    late.append(max(time.time() - due[probe], 0))
                due[probe] = (due[probe] if ticket else published_at) + 1
        late += [max(time.time() - max(at, began), 0) for at in due.values()]
        return statistics.quantiles(late, n=100, method="inclusive")[98] * 1000


@contextmanager
def bench(contender: Contender, postgres: PostgresServer | None) -> Iterator[Bench]:
    url = postgres.create_database() if postgres else "sqlite:///ledger.db"
    database: dict[str, object] = {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}
    if postgres:
        at = urlsplit(url)
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": at.path[1:], "PORT": at.port}
        database |= {"HOST": at.hostname, "USER": at.username, "PASSWORD": at.password}
    with (
        tempfile.TemporaryDirectory() as name,
        RedisServer(Path(name, "redis")) as redis,
        Site(Path(name, "site"), redis_url=redis.url) as site,
    ):
        site.configure(database_url=url if postgres else f"sqlite:///{site.folder}/ledger.db")
        for file, text in contender.files(redis.url, database).items():
            site.write(file, text)
        site.env |= contender.env | {"PYTHONPATH": str(site.folder)}
        yield Bench(site, redis, contender)


def measure(quick: bool) -> list[Figure]:
    size, due = (5000, 2000) if quick else (100_000, 10_000)
    redbeat = _of_one(stores.REDBEAT, None, size, due)
    figures = []
    with PostgresServer() as postgres:
        for ledger, server in (("PostgreSQL", postgres), ("SQLite", None)):
            peers = {
                stores.DJANGO.name: _of_one(stores.DJANGO, server, size, due),
                stores.REDBEAT.name: redbeat,
            }
            figures += own_entries(ledger, server, size, due, peers)
            ours = _of_one(stores.ON_DJANGOS_TABLES, server, size, due)
            figures += _compared(f"{size:,} django-celery-beat rows on {ledger}", due, ours, peers)
    return figures


def own_entries(
    ledger: str,
    server: PostgresServer | None,
    size: int,
    due: int,
    peers: dict[str, tuple[Steady, float]],
) -> list[Figure]:
    with bench(stores.ONEBEAT, server) as it:
        it.call(f"fill(0, {size}, {PROBES})")
        with it.beat("probe") as (_, start):
            where = f"Start to first task, {size:,} entries on {ledger}"
            figures = [Figure(where, "s", start, goal=3)]
            figures += [Figure(where, "s", start, name, t.start) for name, (t, _) in peers.items()]
        stored = float(it.call(f"fill({size}, {10 * size}, 0)"))
        where = f"{10 * size:,} entries on {ledger}"
        figures.append(
            Figure(f"schedule_many, {where}", "a second", stored, "", None, True, 20_000)
        )
        others = {f"{name}, {size:,} entries,": theirs for name, theirs in peers.items()}
        figures += _compared(where, due, (it.steady(), it.rate(due)), others)
        it.site.activate()
        current = runtime.current()
        for name, work in (("status", lambda: status(current)), ("The watchdog", watchdog.watch)):
            figures.append(Figure(f"{name}, {where}", "ms", _median_ms(work), goal=200))
    return figures


def _of_one(
    contender: Contender, server: PostgresServer | None, size: int, due: int
) -> tuple[Steady, float]:
    print(f"Measuring {contender.name}", file=sys.stderr)
    with bench(contender, server) as it:
        it.call(f"fill(0, {size}, {PROBES})")
        if contender is stores.ON_DJANGOS_TABLES:  # Its first start copies the rows.
            it.site.activate()
            with it.beat("probe"):
                wait_for(lambda: _count_entries() >= size + PROBES, 120, "the first start")
        return it.steady(), it.rate(due)


def _compared(
    where: str, due: int, ours: tuple[Steady, float], peers: dict[str, tuple[Steady, float]]
) -> list[Figure]:
    works = (
        ("Start to first task", "s", 3),
        ("Beat's memory", "MiB", 150),
        ("Lateness, p99, during 100 edits a second", "ms", 250),
    )
    figures = []
    for i, (work, unit, goal) in enumerate(works):
        figures.append(Figure(f"{work}, {where}", unit, ours[0][i], goal=goal))
        for name, (theirs, _) in peers.items():
            figures.append(Figure(f"{work}, {where}", unit, ours[0][i], name, theirs[i]))
    for name, (_, rate) in peers.items():
        times = 3 if name.startswith(stores.REDBEAT.name) else None
        work = f"{due:,} due together, {where}"
        figures.append(Figure(work, "a second", ours[1], name, rate, True, times))
    return figures


def _count_entries() -> int:
    count = "select count(*) from onebeat_entries"
    time.sleep(0.25)
    return int(runtime.current().ledger.read(lambda db: db.exec_driver_sql(count).scalar_one()))


def _median_ms(work: Callable[[], object]) -> float:
    return statistics.median(timeit.repeat(work, number=1, repeat=5)) * 1000
