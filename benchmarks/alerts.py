"""Raising alerts from Python, until they are delivered or known to be repeats."""

import itertools
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import redis

from benchmarks.figures import Figure
from benchmarks.systems import Alertmanager, CeleryOnce, Onebeat, Recipe, System, running
from onebeat.batches import batched
from tests.rig import PostgresServer

BATCH, THREADS = 100, 16
_kinds = map("kind{}".format, itertools.count())


def storm(system: System, seconds: float, keys: int, batch: int, threads: int = 1) -> float:
    """Repeats a second, spread evenly over `keys` open windows."""
    kind, subjects = next(_kinds), itertools.cycle(range(keys))
    system.send_batch(kind, range(keys))
    system.sink.wait_for_more(keys)
    system.drain()
    began = time.time()

    def repeat(_: int) -> int:
        sent = 0
        while time.time() - began < seconds:
            _raise(system, kind, list(itertools.islice(subjects, BATCH)), batch)
            sent += BATCH
        return sent

    sent = sum(_from_threads(repeat, threads))
    system.drain()
    took = time.time() - began
    system.sink.wait_for_more(0)
    return sent / took


def distinct(system: System, count: int, batch: int, threads: int = 1) -> float:
    """New alerts a second, from the first raise to the last arrival."""
    kind, began = next(_kinds), time.time()

    def send(thread: int) -> None:
        for subjects in batched(range(thread, count, threads), BATCH):
            _raise(system, kind, subjects, batch)

    _from_threads(send, threads)
    return count / (system.sink.wait_for_more(count) - began)


def latency(system: System, count: int) -> float:
    """The median milliseconds from raise to arrival, with nothing else going on."""
    kind, delays = next(_kinds), []
    for subject in range(count):
        time.sleep(0.05)
        began = time.time()
        system.send(kind, subject)
        delays.append(system.sink.wait_for_more(1) - began)
    return statistics.median(delays) * 1000


def _raise(system: System, kind: str, subjects, batch: int) -> None:
    if batch > 1:
        system.send_batch(kind, subjects)
    else:
        for subject in subjects:
            system.send(kind, subject)


def _from_threads(work: Callable[[int], object], threads: int) -> list:
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, range(threads)))


def round_trips(url: str, seconds: float) -> float:
    """`SET NX` a second on one dedicated redis-py connection."""
    connection, began, count = redis.ConnectionPool.from_url(url).make_connection(), time.time(), 0
    while time.time() - began < seconds:
        connection.send_command("SET", "bare", 1, "NX")
        connection.read_response()
        count += 1
    return count / seconds


class Work(NamedTuple):
    name: str
    rate: Callable[[System], float]
    goals: dict[str, float]
    """Against each peer, on PostgreSQL. `on_sqlite` is against the recipe."""
    on_sqlite: float | None = None
    unit: str = "/s"


def _works(seconds: float, count: int) -> list[Work]:
    def repeats(*how: int) -> Callable[[System], float]:
        return lambda system: storm(system, seconds, 1000, *how)

    def new(*how: int) -> Callable[[System], float]:
        return lambda system: distinct(system, count, *how)

    every = {"recipe": 11, "celery-once": 2, "Alertmanager": 2}
    return [
        Work("Raise to arrival, idle", lambda s: latency(s, count // 50), {"recipe": 1}, 1, "ms"),
        Work("Repeats, one call each", repeats(1), every, 11),
        Work(f"Repeats from {THREADS} threads", repeats(1, THREADS), {"recipe": 2}),
        Work("Repeats, batches of 100", repeats(BATCH), {"Alertmanager": 2}),
        Work("New alerts, one call each", new(1), {"recipe": 1.5}, 2),
        Work(f"New alerts from {THREADS} threads", new(1, THREADS), {"recipe": 3}),
        Work("New alerts, batches of 100", new(BATCH), {"recipe": 2}, 5),
    ]


def measure(quick: bool) -> list[Figure]:
    seconds, count, rounds = (0.3, 500, 1) if quick else (0.7, 2000, 3)
    works = _works(seconds, count)

    def run(system: System) -> list[float]:
        distinct(system, 5 * BATCH, 1)
        return [statistics.median(work.rate(system) for _ in range(rounds)) for work in works]

    with running(Onebeat) as system:
        on_sqlite = run(system)
        bare = statistics.median(round_trips(system.redis.url, seconds) for _ in range(rounds))
    with (
        PostgresServer() as server,
        running(Onebeat, database_url=server.create_database()) as ours,
    ):
        on_postgres = run(ours)
    peers = {}
    for peer in Recipe, CeleryOnce, Alertmanager:
        with running(peer) as system:
            peers[peer.name] = run(system)

    figures = []
    for n, (name, _, goals, sqlite_goal, unit) in enumerate(works):
        is_rate = unit == "/s"
        figures += [
            Figure(name, unit, on_postgres[n], peer, theirs[n], is_rate, goals.get(peer))
            for peer, theirs in peers.items()
        ]
        beside = "recipe", peers["recipe"][n], is_rate, sqlite_goal
        figures.append(Figure(f"{name}, SQLite", unit, on_sqlite[n], *beside))
    return [*figures, Figure(works[1].name, "/s", on_postgres[1], "a bare round trip", bare, True)]
