"""Twenty replicas on one PostgreSQL with its default 100 connections, through PgBouncer."""

import time
from collections import Counter

import psutil
import psycopg

from benchmarks.alerts import distinct
from benchmarks.figures import Figure
from benchmarks.systems import Onebeat, running
from tests.rig import PgBouncer, PostgresServer, wait_until_ready

POOL = 20  # PgBouncer's default.
PERIOD = 10
APP = f"""
import os, time, onebeat
from celery import Celery

app = Celery("shop", broker=os.environ["BROKER"])
app.conf.beat_scheduler = "onebeat:Scheduler"
app.conf.beat_schedule = {{"tick": {{"task": "tick", "schedule": {PERIOD}}}}}
onebeat.install(app)

@app.task(name="tick")
def tick():
    with open("ticks", "a") as ticks:
        print(time.time() // {PERIOD}, file=ticks)
"""
_QUIET = "--without-gossip", "--without-mingle", "--without-heartbeat"


def measure(quick: bool) -> list[Figure]:
    count, seconds = (3, 10) if quick else (20, 30)
    with (
        PostgresServer() as postgres,
        PgBouncer(url := postgres.create_database(), POOL) as pooler,
        running(Onebeat, database_url=pooler.url, processes=0) as system,
    ):
        site, options = system.site, {"app": "shop", "wait": False}
        site.write("shop.py", APP)
        options["env"] = {"BROKER": system.redis.url}
        for _ in range(count):
            pair = site.worker(*_QUIET, concurrency=1, **options), site.beat(**options)
            for process in pair:
                wait_until_ready(process)
        time.sleep(12)  # Idle connections close, and PostgreSQL's statistics catch up.
        site.write("ticks", "")
        before = _totals(url, postgres, pooler, system)
        time.sleep(seconds)
        after = _totals(url, postgres, pooler, system)
        ticks = Counter((site.folder / "ticks").read_text().split())
        clients = len(psutil.Process(pooler.pid).net_connections()) - 1
        sessions = _ask(url, "count(*) - 1 from pg_stat_activity where datname is not null")
        rate = distinct(system, 2000, 1)
    rates = {name: (after[name] - before[name]) / seconds for name in before}
    return [
        *(Figure(f"{count} idle replicas: {what}", unit, n) for (what, unit), n in rates.items()),
        Figure("Their connections to PgBouncer", "", clients - sessions),
        Figure("PgBouncer's connections to PostgreSQL", "", sessions, goal=100),
        Figure("Most runs of one due time", "", max(ticks.values()), goal=1),
        Figure("Distinct alerts, one call each, each delivered once", "/s", rate),
    ]


def _totals(url, postgres, pooler, system) -> dict[tuple[str, str], float]:
    transactions = _ask(url, "sum(xact_commit + xact_rollback) from pg_stat_database")
    return {
        ("PostgreSQL transactions", "/s"): float(transactions),
        ("Redis commands", "/s"): system.redis.client.info()["total_commands_processed"],
        ("PostgreSQL", "% of a core"): _busy(postgres),
        ("PgBouncer", "% of a core"): _busy(pooler),
        ("Redis", "% of a core"): _busy(system.redis),
        ("workers and beats", "% of a core"): sum(map(_busy, system.site.processes)),
    }


def _ask(url: str, query: str):
    with psycopg.connect(url.replace("+psycopg", "")) as db:
        return db.execute(f"select {query}").fetchone()[0]


def _busy(process) -> float:
    """Hundredths of a second on a core, with its children's."""
    parent = psutil.Process(process.pid)
    return 100 * sum(sum(each.cpu_times()[:4]) for each in [parent, *parent.children()])
