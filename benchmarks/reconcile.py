"""A whole `onebeat run reconcile`, beside a loop over the pages of E2B's own SDK.

Onebeat's time runs from the start of its process to the end, and includes reading the table,
confirming and writing. The SDK's is the loop alone, without its import.
"""

import json
import random
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.figures import Figure
from onebeat_ops.up.demo.simulator import Simulator
from tests.rig import Receiver, RedisServer, Site
from tests.rig.site import PROGRAMS

LATENCY = 0.1
DRIFT = 50

SDK_LOOP = """
    import sys, time, e2b

    start, found = time.perf_counter(), 0
    pages = e2b.Sandbox.list(api_url=sys.argv[1], api_key=sys.argv[2])
    while pages.has_next:
        found += len(pages.next_items())
    print(time.perf_counter() - start, found)
"""
# A small process in between, because a child's peak memory starts at that of its parent.
MEASURED = """
    import resource, subprocess, sys, time

    start = time.perf_counter()
    subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(time.perf_counter() - start, peak / (2**20 if sys.platform == "darwin" else 2**10))
"""


class Account:
    """A table and a provider with the same sandboxes, most of which started lately."""

    def __init__(self, site: Site, provider: Simulator, count: int) -> None:
        self.site, self.provider = site, provider
        self.database = site.folder / "app.db"
        ages = random.Random(0)
        for number in range(count):
            state = "paused" if number % 5 else "running"
            provider.start(state=state, age=ages.expovariate(1 / (7 * 86400)))
        with closing(sqlite3.connect(self.database)) as db, db:
            db.execute("create table projects (id integer primary key, sandbox_id, status)")
            db.executemany("insert into projects values (null, ?, ?)", provider.states().items())
        site.configure(
            f"""
            [reconcile]
            provider = {{ type = "e2b", api_key = "{provider.api_key}", url = "{provider.url}" }}
            table = "projects"
            columns = {{ id = "id", sandbox_id = "sandbox_id", state = "status" }}
            states = {{ running = "running", paused = "paused", gone = "stopped" }}
            """,
            app_database_url=f"sqlite:///{self.database}",
        )
        site.onebeat("migrate")

    def reconcile(self) -> tuple[float, float, int]:
        """A pass after some drift: its seconds, its peak MiB and its listing requests."""
        self.provider.drift(DRIFT)
        self.provider.requests.clear()
        command = (PROGRAMS / "onebeat", "run", "reconcile", "--force")
        seconds, peak = self.site.python(MEASURED, *command, timeout=600).stdout.split()
        with closing(sqlite3.connect(self.database)) as db:
            rows = set(db.execute("select sandbox_id, status from projects"))
        if not self.provider.states().items() <= rows:
            raise AssertionError("the pass left the table wrong")
        return float(seconds), float(peak), self.provider.requests["list"]

    def sdk_loop(self) -> tuple[float, int]:
        self.provider.requests.clear()
        done = self.site.python(SDK_LOOP, self.provider.url, self.provider.api_key, timeout=600)
        seconds, found = map(json.loads, done.stdout.split())
        if found != len(self.provider.states()):
            raise AssertionError("the SDK did not list every sandbox")
        return seconds, self.provider.requests["list"]


def measure(quick: bool) -> list[Figure]:
    usual, large = (4000, 10_000) if quick else (20_000, 100_000)
    sdk = "E2B's SDK"
    with account(usual) as one:
        first, _, _ = one.reconcile()
        seconds, _, requests = one.reconcile()
        sdk_seconds, sdk_requests = one.sdk_loop()
    with account(large) as one:
        one.reconcile()
        large_seconds, peak, _ = one.reconcile()
    work = f"Reconcile {usual:,} sandboxes"
    return [
        Figure(work, "s", seconds, sdk, sdk_seconds, goal=None if quick else 6),
        Figure(f"{work}, first pass", "s", first, sdk, sdk_seconds),
        Figure(f"{work}, listing requests", "requests", requests, sdk, sdk_requests, goal=1 / 1.1),
        Figure(f"Reconcile {large:,} sandboxes", "s", large_seconds),
        Figure(f"Reconcile {large:,} sandboxes, peak memory", "MiB", peak, goal=200),
    ]


@contextmanager
def account(sandboxes: int) -> Iterator[Account]:
    with (
        tempfile.TemporaryDirectory() as name,
        RedisServer(Path(name) / "redis") as redis,
        Receiver() as receiver,
        Simulator(LATENCY) as provider,
        Site(Path(name), receiver.url, redis_url=redis.url) as site,
    ):
        site.configure(database_url=f"sqlite:///{site.folder / 'ledger.db'}")
        yield Account(site, provider, sandboxes)
