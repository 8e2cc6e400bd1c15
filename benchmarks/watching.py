"""What watching adds to a run: a worker with `onebeat.install` beside one without, on one queue.

A backlog of empty tasks is worked off by one pool process. A task's cost is the median time from
one start to the next, so it takes in all that the worker does before and after the task.
"""

import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from benchmarks.figures import Figure
from tests.rig import PostgresServer, RedisServer, Site, wait_for

APP = """
import os, time
from celery import Celery

app = Celery("shop", broker={broker!r})
app.conf.worker_prefetch_multiplier = 64
if os.environ["WATCHED"]:
    import onebeat
    onebeat.install(app)

@app.task(name="tick")
def tick(_):
    with open(os.environ["STARTS"], "a") as starts:
        starts.write(f"{{time.monotonic()}}\\n")

app.conf.beat_scheduler = "onebeat:Scheduler"
app.conf.beat_schedule = {{
    f"tick-{{i}}": dict(task="tick", args=[i], schedule=float(os.environ["PERIOD"]))
    for i in range(int(os.environ.get("ENTRIES", 0)))
}}
"""
_ROUNDS = 3


class Bench:
    def __init__(self, site: Site, redis: RedisServer, tasks: int) -> None:
        self._site, self._queue, self._tasks = site, redis.client, tasks
        site.write("shop.py", APP.format(broker=redis.url))
        site.env["WATCHED"] = ""

    def unscheduled(self, watched: bool) -> float:
        self._site.python(f"import shop\nfor i in range({self._tasks}): shop.tick.delay(i)")
        return self._work_off(watched)

    def scheduled(self) -> float:
        """After `unscheduled(watched=True)`, so that beat has seen a worker that claims."""
        due = int(time.time() + 8)
        env = {"WATCHED": "1", "ENTRIES": str(self._tasks), "PERIOD": str(due / 1000)}
        beat = self._site.beat(app="shop", env=env)
        wait_for(lambda: self._queue.llen("celery") >= self._tasks, 60, "the entries to fall due")
        beat.stop()
        return self._work_off(watched=True)

    def _work_off(self, watched: bool) -> float:
        starts = self._site.write("starts", "")
        env = {"WATCHED": "1" * watched, "STARTS": str(starts)}
        options = "-c", 1, "--without-mingle", "--without-gossip"
        worker = self._site.spawn("celery", "-A", "shop", "worker", *options, env=env)
        while len(starts.read_text().split()) < self._tasks:
            assert worker.alive, worker.output()
            time.sleep(0.5)
        worker.stop()
        times = map(float, starts.read_text().split())
        return 1000 * statistics.median(later - earlier for earlier, later in pairwise(times))


def measure(quick: bool) -> list[Figure]:
    tasks, rounds = (300, 1) if quick else (2000, _ROUNDS)
    figures = []
    with tempfile.TemporaryDirectory() as name, PostgresServer() as postgres:
        ledgers = {"SQLite": "sqlite:///ledger.db", "PostgreSQL": postgres.create_database()}
        for ledger, url in ledgers.items():
            with (
                RedisServer(Path(name, f"redis-{ledger}")) as redis,
                Site(Path(name, ledger), redis_url=redis.url, database_url=url) as site,
            ):
                bench = Bench(site, redis, tasks)
                pairs = [(bench.unscheduled(False), bench.unscheduled(True)) for _ in range(rounds)]
                bare, installed = map(statistics.median, zip(*pairs, strict=True))
                added = bench.scheduled() - bare
            figures += [
                Figure(f"Watching adds to a run, {ledger}", "ms", added, goal=5),
                Figure(f"A task that is not scheduled, {ledger}", "ms", installed, "Celery", bare),
            ]
    return figures
