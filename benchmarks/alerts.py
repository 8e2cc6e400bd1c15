"""Raising alerts from Python, until they are delivered or known to be repeats."""

import itertools
import statistics
import time
from collections.abc import Callable

import redis

from benchmarks.figures import Figure
from benchmarks.systems import Alertmanager, CeleryOnce, Onebeat, Recipe, System, running
from tests.rig import PostgresServer

BATCH = 100
_kinds = map("kind{}".format, itertools.count())


def storm(system: System, seconds: float, keys: int, batch: int) -> float:
    """Repeats a second, spread evenly over `keys` open windows."""
    kind, subjects = next(_kinds), itertools.cycle(range(keys))
    system.send_batch(kind, range(keys))
    system.sink.wait_for_more(keys)
    system.drain()
    began, sent = time.time(), 0
    while time.time() - began < seconds:
        _raise(system, kind, list(itertools.islice(subjects, BATCH)), batch)
        sent += BATCH
    system.drain()
    took = time.time() - began
    system.sink.wait_for_more(0)
    return sent / took


def distinct(system: System, count: int, batch: int) -> float:
    """New alerts a second, from the first raise to the last arrival."""
    kind, began = next(_kinds), time.time()
    for first in range(0, count, BATCH):
        _raise(system, kind, range(first, first + BATCH), batch)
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


def round_trips(url: str, seconds: float) -> float:
    """`SET NX` a second on one dedicated redis-py connection."""
    connection, began, count = redis.ConnectionPool.from_url(url).make_connection(), time.time(), 0
    while time.time() - began < seconds:
        connection.send_command("SET", "bare", 1, "NX")
        connection.read_response()
        count += 1
    return count / seconds


def measure(quick: bool) -> list[Figure]:
    seconds, count, rounds = (0.5, 1000, 1) if quick else (2, 4000, 3)
    work: dict[str, Callable[[System], float]] = {
        "Raise to arrival, idle": lambda system: latency(system, count // 50),
        "Repeats, one call each": lambda system: storm(system, seconds, 1000, 1),
        "Repeats, batches of 100 keys": lambda system: storm(system, seconds, 1000, BATCH),
        "Repeats, batches of 100 on 10 keys": lambda system: storm(system, seconds, 10, BATCH),
        "Distinct alerts, one call each": lambda system: distinct(system, count, 1),
        "Distinct alerts, batches of 100": lambda system: distinct(system, count, BATCH),
    }
    idle, single, batched, few, each, many = work

    def run(kind: type[System], **options) -> dict[str, float]:
        with running(kind, **options) as system:
            distinct(system, 5 * BATCH, 1)
            medians = {
                name: statistics.median(do(system) for _ in range(rounds))
                for name, do in work.items()
            }
            if kind is Onebeat:
                medians["bare"] = statistics.median(
                    round_trips(system.redis.url, seconds) for _ in range(rounds)
                )
            return medians

    ours = run(Onebeat)
    with PostgresServer() as postgres:
        on_postgres = run(Onebeat, database_url=postgres.create_database())
    peers = {peer.name: run(peer) for peer in (Recipe, CeleryOnce, Alertmanager)}
    peers["a bare round trip"] = {single: ours["bare"]}

    goals = {
        (idle, "recipe"): 1 / 1.5,
        (single, "recipe"): 10,
        (single, "celery-once"): 2,
        (single, "Alertmanager"): 2,
        (batched, "Alertmanager"): 2,
        (few, "Alertmanager"): 2,
        (each, "recipe"): 2,
        (each, "celery-once"): 2,
        (many, "recipe"): 5,
    }

    def figure(name: str, value: float, peer: str, goal: float | None, where: str = "") -> Figure:
        unit = "ms" if name == idle else "/s"
        return Figure(name + where, unit, value, peer, peers[peer][name], name != idle, goal)

    return [
        *(
            figure(name, ours[name], peer, goals.get((name, peer)))
            for name in work
            for peer in peers
            if name in peers[peer]
        ),
        *(
            figure(
                name,
                on_postgres[name],
                "recipe",
                1 if name in (each, many) else None,
                ", PostgreSQL",
            )
            for name in (idle, single, each, many)
        ),
    ]
