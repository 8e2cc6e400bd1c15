"""Alerts at size: more workers, a backlog, many open windows, and the task interface."""

import statistics
import time
from unittest import mock

import psutil

from alerts.delivery.dispatcher import Dispatcher
from benchmarks.alerts import distinct
from benchmarks.figures import Figure
from benchmarks.systems import Alertmanager, ByTask, Onebeat, Recipe, System, running
from tests.rig import PostgresServer, wait_until_ready


def measure(quick: bool) -> list[Figure]:
    scale = 20 if quick else 1
    with PostgresServer() as postgres:
        ledgers = {"SQLite": None, "PostgreSQL": postgres.create_database()}
        backlogs = [backlog(100_000 // scale, name, url) for name, url in ledgers.items()]
        tasks = dispatch(2000 // scale, ledgers | {"PostgreSQL": postgres.create_database()})
    return [
        *(workers(count) for count in (1, 2, 4)),
        *backlogs,
        *tasks,
        *memory(200_000 // scale),
        import_time(),
    ]


def workers(count: int) -> Figure:
    """The channel takes 50 ms, as a real one does, so that the cores are not what bounds it."""
    with running(Onebeat, processes=1, delay=0.05) as system:
        for worker in [system.site.worker(concurrency=1, wait=False) for _ in range(count - 1)]:
            wait_until_ready(worker)
        distinct(system, 100, 100)
        ours = distinct(system, 1500 * count, 100)
    with running(Recipe, processes=count, delay=0.05) as system:
        distinct(system, 100, 100)
        theirs = distinct(system, 100 * count, 100)
    work = f"Distinct alerts to a 50 ms channel, worker processes: {count}"
    return Figure(work, "/s", ours, "recipe", theirs, higher_is_better=True)


def backlog(count: int, name: str, database_url: str | None) -> Figure:
    """Accepted while nothing delivered, then sent by one beat with no worker."""
    with running(Onebeat, database_url=database_url, processes=0) as system:
        with mock.patch.object(Dispatcher, "deliver_before_exit"):
            system.send_batch("backlog", range(count))
        system.site.beat()
        began = time.time()
        took = system.sink.wait_for_more(count) - began
    return Figure(f"One dispatcher over a backlog of {count:,}, {name}", "s", took)


def dispatch(count: int, ledgers: dict[str, str | None]) -> list[Figure]:
    """One `alerts.dispatch` message for each alert, as from a producer that has only Celery."""

    def rate(system: System) -> float:
        distinct(system, 100, 1)
        return statistics.median(distinct(system, count, 1) for _ in range(3))

    ours = {}
    for name, url in ledgers.items():
        with running(ByTask, database_url=url) as system:
            ours[name] = rate(system)
    with running(Recipe) as system:
        theirs = rate(system)
    return [
        Figure(f"New alerts, one task each, {name}", "/s", value, "recipe", theirs, True, 1)
        for name, value in ours.items()
    ]


def memory(count: int) -> list[Figure]:
    with running(Onebeat) as system:
        used = []
        for subjects in (range(count // 50), range(count // 50, count)):
            system.send_batch("low_credits", subjects)
            system.sink.wait_for_more(len(subjects))
            used.append((_resident(system.worker.pid), system.redis.client.info()["used_memory"]))
        (worker_before, redis_before), (worker, redis) = used
        ledger = sum(file.stat().st_size for file in system.folder.glob("ledger.db*"))
    with running(Alertmanager) as system:
        distinct(system, count // 50, 100)
        theirs = _resident(system.server.pid)
    return [
        Figure(
            f"Largest worker process, {count // 50:,} open windows",
            "MiB",
            worker_before,
            "Alertmanager",
            theirs,
        ),
        Figure(f"Largest worker process, {count:,} open windows", "MiB", worker),
        Figure("Redis, for each open window", "bytes", (redis - redis_before) / len(subjects)),
        Figure("SQLite ledger, for each alert", "bytes", ledger / count),
    ]


def import_time() -> Figure:
    code = "import time; t = time.perf_counter(); import alerts; print(time.perf_counter() - t)"
    with running(Onebeat, processes=0) as system:
        times = [float(system.site.python(code).stdout) for _ in range(5)]
    return Figure("`import alerts`", "ms", statistics.median(times) * 1000)


def _resident(pid: int) -> float:
    parent = psutil.Process(pid)
    return max(each.memory_info().rss for each in [parent, *parent.children()]) / 2**20
