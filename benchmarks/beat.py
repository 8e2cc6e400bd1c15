"""Onebeat's beat beside stock beat and RedBeat, watched from the queue. No worker runs.

Lateness runs from a scheduler's own due time to the message's arrival. The peers count an interval
from their last publish, so theirs is taken to be due one period after it.
"""

import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.figures import Figure
from tests.rig import Process, RedisServer, Site, wait_for

PERIOD = 0.25
ONEBEAT, STOCK, REDBEAT = "Onebeat", "stock beat", "RedBeat"
_REDBEAT = {"beat_scheduler": "redbeat.RedBeatScheduler"}
SETTINGS: dict[str, dict[str, object]] = {
    ONEBEAT: {"beat_scheduler": "onebeat:Scheduler"},
    STOCK: {},
    f"{STOCK}, tuned": {"beat_scheduler": "celery.beat:Scheduler", "beat_max_loop_interval": 1},
    REDBEAT: _REDBEAT,
    f"{REDBEAT}, tuned": _REDBEAT | {"redbeat_lock_timeout": 5, "beat_max_loop_interval": 1},
}
PEERS = [name for name in SETTINGS if name != ONEBEAT]

APP = """
import datetime, os, pathlib, time
from celery import Celery, signals

app = Celery("shop", broker={broker!r})
app.conf.update({settings!r}, redbeat_redis_url={broker!r})
last_run_at = datetime.datetime.fromtimestamp({last_run_at}, datetime.UTC)

@app.task(name="bill")
def bill(account):
    pass

app.conf.beat_schedule = {{
    f"bill-{{i}}": dict(task="bill", args=[i], schedule={period}, last_run_at=last_run_at)
    for i in range({entries})
}}

@signals.before_task_publish.connect
def stamp(headers, **_):
    headers["stamp"] = time.time(), os.getpid()

@signals.beat_init.connect
def ready(**_):
    pathlib.Path("ready").touch()
"""


class Arrival(NamedTuple):
    at: float
    published_at: float
    pid: int


class Bench:
    def __init__(self, site: Site, redis: RedisServer, system: str) -> None:
        self.site, self.queue, self._url, self._system = site, redis.client, redis.url, system

    def start(self, beats: int, entries: int, period: float, last_run_at: float) -> list[Process]:
        values = {"entries": entries, "period": period, "last_run_at": last_run_at}
        code = APP.format(broker=self._url, settings=SETTINGS[self._system], **values)
        self.site.write("shop.py", code)
        started = [
            self.site.spawn("celery", "-A", "shop", "beat", "-s", f"schedule-{i}")
            for i in range(beats)
        ]
        wait_for((self.site.folder / "ready").exists, 120, f"{self._system} to start")
        return started

    def arrivals(self, seconds: float) -> Iterator[Arrival]:
        end = time.time() + seconds
        while time.time() < end:
            if popped := self.queue.brpop("celery", 0.5):
                yield Arrival(time.time(), *json.loads(popped[1])["headers"]["stamp"])


@contextmanager
def bench(system: str) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory() as name, RedisServer(Path(name, "redis")) as redis:
        stores = {"redis_url": redis.url, "database_url": "sqlite:///ledger.db"}
        with Site(Path(name, "site"), **stores) as site:
            yield Bench(site, redis, system)


class Steady(NamedTuple):
    p50: float
    p99: float
    messages_per_window: float
    gap: float
    resumed: bool


def steady(system: str, seconds: float, patience: float) -> Steady:
    """Two beats and one entry. Then the beat that published last is killed."""
    with bench(system) as it:
        beats = it.start(2, 1, PERIOD, time.time())
        list(it.arrivals(4))
        seen = list(it.arrivals(seconds))
        if system == ONEBEAT:
            late = [each.at - each.published_at // PERIOD * PERIOD for each in seen]
        else:
            one = [each for each in seen if each.pid == seen[-1].pid]
            late = [max(b.at - a.published_at - PERIOD, 0) for a, b in pairwise(one)]
        last = next(it.arrivals(seconds))
        time.sleep(PERIOD / 2)
        next(beat for beat in beats if beat.pid == last.pid).kill()
        following = next(it.arrivals(patience), None)
        gap = max((following.at if following else time.time()) - last.at - PERIOD, 0)
    cuts = statistics.quantiles(late, n=100, method="inclusive")
    rate = (len(seen) - 1) * PERIOD / (seen[-1].at - seen[0].at)
    return Steady(cuts[49] * 1000, cuts[98] * 1000, rate, gap, following is not None)


class Burst(NamedTuple):
    seconds: float
    finished: bool
    idle_cpu: float


def burst(system: str, entries: int, patience: float) -> Burst:
    """One beat, and entries that fall due together. If it is too slow, its pace is projected."""
    with bench(system) as it:
        # A multiple of the period, and one period after the last run: due by everyone's rule.
        due = int(time.time() + 8 + entries / (1000 if system == ONEBEAT else 400))
        [beat] = it.start(1, entries, due / 1000, due - due / 1000)
        if time.time() > due - 1:
            raise RuntimeError(f"{system} had not started when its entries fell due")
        time.sleep(due - time.time())
        while (count := it.queue.llen("celery")) < entries and time.time() < due + patience:
            time.sleep(0.02)
        seconds = (time.time() - due) * entries / max(count, 1)
        idle_cpu = 0.0
        if system == ONEBEAT:
            time.sleep(1)
            idle_cpu = psutil.Process(beat.pid).cpu_percent(interval=patience / 2)
        return Burst(seconds, count >= entries, idle_cpu)


def measure(quick: bool) -> list[Figure]:
    seconds, patience, entries = (4, 8, 1000) if quick else (30, 30, 10_000)
    peers = [STOCK, f"{REDBEAT}, tuned"] if quick else PEERS
    ours, our_burst = steady(ONEBEAT, seconds, patience), burst(ONEBEAT, entries, patience)
    enqueue = f"Enqueue {entries:,} entries that fall due together"
    figures = [
        Figure("Lateness, p99", "ms", ours.p99, goal=50),
        Figure(f"An idle beat with {entries:,} entries", "% of a core", our_burst.idle_cpu, goal=2),
    ]
    for peer in peers:
        theirs, their_burst = steady(peer, seconds, patience), burst(peer, entries, patience)
        if peer.startswith(STOCK):  # Two of them leave no gap, because both send everything.
            counts = ours.messages_per_window, peer, theirs.messages_per_window
            figures.append(Figure("Messages a window, from two beats", "messages", *counts))
        else:
            name = peer if theirs.resumed else f"{peer} (still silent)"
            figures.append(Figure("Gap after a beat is killed", "s", ours.gap, name, theirs.gap))
        name = peer if their_burst.finished else f"{peer} (projected)"
        goal = 2 if peer.startswith(REDBEAT) else None
        figures += [
            Figure("Lateness, p50", "ms", ours.p50, peer, theirs.p50),
            Figure("Lateness, p99", "ms", ours.p99, peer, theirs.p99),
            Figure(enqueue, "s", our_burst.seconds, name, their_burst.seconds, goal=goal),
        ]
    return figures
