"""The schedulers side by side: they share one Redis, and lose their processes together."""

import contextlib
import threading
import time
from collections import defaultdict
from pathlib import Path

from tests.faults.history import Fault
from tests.faults.plan import BEATS, WORKERS
from tests.faults.schedulers import plan
from tests.rig import Process, Proxy, Receiver, RedisServer, Site, wait_until_ready

_ROOT = Path(__file__).parents[3]
_APP = "tests.faults.schedulers.app"


class Stage(contextlib.ExitStack):
    def __init__(self, folder: Path, postgres_url: str, systems: tuple[str, ...]) -> None:
        super().__init__()
        self._folder, self._postgres_url, self._systems = folder, postgres_url, systems
        self.sites: dict[str, Site] = {}
        self.faults: list[Fault] = []
        self.task_renames: list[tuple[float, float]] = []
        """When the deploys that renamed the tasks began and ended."""
        self.revived: dict[str, int] = defaultdict(int)
        """How many of each system's processes ended of themselves, and were started again."""
        self._processes: dict[str, dict[str, Process]] = defaultdict(dict)
        self._locks = {name: threading.Lock() for name in (*WORKERS, *BEATS)}
        self._version = 0

    def start(self) -> None:
        self._redis = self.enter_context(RedisServer(self._folder / "redis"))
        self.channel = self.enter_context(Receiver())
        self._proxy = self.enter_context(Proxy(self._postgres_url))
        self._set_version(0, *self._locks)
        for number, system in enumerate(self._systems):
            broker = f"{self._redis.url.rpartition('/')[0]}/{number}"
            stores = {"redis_url": broker, "database_url": self._proxy.url}
            folder = self._folder / system.replace(" ", "-")
            self.sites[system] = site = self.enter_context(Site(folder, self.channel.url, **stores))
            site.env |= {"PYTHONPATH": str(_ROOT), "SYSTEM": system, "BROKER": broker}
        for names in (WORKERS, BEATS):
            for name in names:
                for system in self._systems:
                    self._spawn(name, system)
            for name in names:
                self._wait_until_ready(name)

    def inflict(self, target: str, what: str, lasts: float) -> None:
        if target == "deploy":  # One replica after the other, beat first.
            self._version, began = self._version + 1, time.time()
            for name in (BEATS[0], WORKERS[0], BEATS[1], WORKERS[1]):
                self._restart(name, "deployed", 0)
            if self._version % 3 == 2:
                self.task_renames.append((began, time.time()))
        elif target in self._locks:
            self._restart(target, what, lasts)
        else:
            strike, undo = {
                ("redis", "killed"): (self._redis.kill, self._redis.start),
                ("redis", "hung"): (self._redis.hang, self._redis.resume),
                ("redis", "wiped"): (self._redis.wipe, lambda: None),
                ("ledger", "cut off"): (self._proxy.cut, self._proxy.resume),
                ("ledger", "hung"): (self._proxy.hang, self._proxy.resume),
            }[target, what]
            began = time.time()
            strike(), time.sleep(lasts), undo()
            self.faults.append(Fault(target, what, began, time.time()))

    def supervise(self) -> None:
        """Start again whatever has ended of itself, as a container's platform would."""
        for name, lock in self._locks.items():
            if lock.acquire(blocking=False):
                for system, process in self._processes[name].items():
                    if not process.alive:
                        self.revived[system] += 1
                        process.start()
                lock.release()

    def _spawn(self, name: str, system: str) -> None:
        site, version_file = self.sites[system], str(self._folder / f"{name}.version")
        env = {"PROCESS": name, "ONEBEAT_REPLICA": f"replica-{name[-1]}"}
        options = {"app": _APP, "wait": False, "env": env | {"VERSION_FILE": version_file}}
        if name in WORKERS:
            flags = "-Q", "celery,windows", "--without-mingle", "--without-gossip"
            self._processes[name][system] = site.worker(*flags, concurrency=3, **options)
        elif system != plan.STOCK or name == BEATS[0]:  # A second stock beat would double all.
            self._processes[name][system] = site.beat(**options)

    def _restart(self, name: str, what: str, lasts: float) -> None:
        with self._locks[name]:
            began, processes = time.time(), self._processes[name].values()
            if what == "deployed":
                self._set_version(self._version, name)
                stops = [threading.Thread(target=each.stop) for each in processes]
                for thread in stops:
                    thread.start()
                for thread in stops:
                    thread.join()
            for process in processes:
                process.kill()
            time.sleep(lasts)
            for process in processes:
                process.start()
            self._wait_until_ready(name, plan.ONEBEAT)
            self.faults.append(Fault(name, what, began, time.time()))

    def _set_version(self, version: int, *names: str) -> None:
        for name in names:
            (self._folder / f"{name}.version").write_text(str(version))

    def _wait_until_ready(self, name: str, only: str = "") -> None:
        for system, process in self._processes[name].items():
            if only in ("", system):
                wait_until_ready(process)
