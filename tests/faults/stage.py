"""The servers and processes of a fault run, and how each fault is done to them.

Onebeat and the plain recipe share the Redis and the channel, and lose their processes together.
"""

import contextlib
import sqlite3
import time
from collections import defaultdict
from pathlib import Path

from tests.faults import journal, plan
from tests.faults.caller import KIND
from tests.faults.history import Copy, Fault, Raise, Run
from tests.rig import Answer, Process, Proxy, Receiver, RedisServer, Site

_ROOT = Path(__file__).parents[2]
_ANSWERS = {
    "fails": Answer(500),
    "stalls": Answer(delay=2),
    "throttles": Answer(429, {"Retry-After": "2"}),
    "hangs": Answer(hang=True, drop=True),
    "drops": Answer(drop=True),
}


class Stage(contextlib.ExitStack):
    """With no `postgres_url`, the ledger is SQLite."""

    def __init__(self, folder: Path, postgres_url: str | None) -> None:
        super().__init__()
        self.folder, self._postgres_url = folder, postgres_url
        self.processes: dict[str, list[Process]] = defaultdict(list)
        self._answer = Answer()

    def start(self, seed: int, seconds: int) -> None:
        self._redis = self.enter_context(RedisServer(self.folder / "redis"))
        self._channel = self.enter_context(Receiver())
        self._channel.answer = self._answer_and_note
        self._proxy = self._postgres_url and self.enter_context(Proxy(self._postgres_url))
        onebeat, recipe = self._site("onebeat"), self._site("recipe")
        ledger_url = self._proxy.url if self._proxy else f"sqlite:///{self.folder}/ledger.db"
        # The header tells the checker which process sent each request.
        onebeat.configure(
            f"""
            [channels.ops]
            type = "webhook"
            url = "{self._channel.url}/onebeat"
            headers = {{ sender = "${{PROCESS}}" }}
            """,
            redis_url=self._redis.url,
            database_url=ledger_url,
        )
        recipe.env["RECIPE_REDIS_URL"] = self._redis.url
        recipe.env["RECIPE_WEBHOOK_URL"] = f"{self._channel.url}/recipe"
        for name in (*plan.WORKERS, *plan.BEATS, *plan.CALLERS):
            env = {"PROCESS": name, "ONEBEAT_REPLICA": f"replica-{name[-1]}"}
            for site, app in ((onebeat, "tests.faults.app"), (recipe, "benchmarks.recipe")):
                if name in plan.WORKERS:
                    process = site.worker(app=app, wait=False, env=env)
                elif name in plan.CALLERS:
                    args = ("-m", "tests.faults.caller", site.folder.name, name, seed, seconds)
                    process = site.spawn("python", *args, name="caller", env=env)
                elif site is onebeat:
                    process = site.beat(app=app, wait=False, env=env)
                else:
                    continue
                self.processes[name].append(process)
        for name, processes in self.processes.items():
            for process in processes:
                _wait_until_ready(name, process)

    def inflict(self, target: str, what: str, lasts: float) -> Fault:
        """Do one fault and undo it."""
        with contextlib.ExitStack() as undo:
            if target == "ledger" and not self._proxy:
                # What can befall a file is that another process keeps its lock.
                holder = sqlite3.connect(self.folder / "ledger.db", timeout=60)
                undo.callback(holder.close)
                holder.execute("BEGIN IMMEDIATE")
            began = time.time()
            self._strike(target, what, undo)
            time.sleep(lasts)
        return Fault(target, what, began, time.time())

    def raises(self, system: str) -> list[Raise]:
        paths = [self.folder / system / f"{caller}.journal" for caller in plan.CALLERS]
        notes = [facts for path in paths for facts in journal.read(path)]
        return [Raise(*f) if len(f) > 4 else Raise(*f, f[-1], "unknown") for f in notes]

    def copies(self, system: str) -> list[Copy]:
        return [
            Copy(data["title"], r.headers["sender"], r.time, r.time + r.delay)
            for r in self._channel.accepted
            if r.path == f"/{system}" and (data := r.json["data"])["kind"] == KIND
        ]

    def runs(self) -> list[Run]:
        notes = journal.read(self.folder / "onebeat" / "jobs.journal")
        return [Run(*facts) if len(facts) > 5 else Run(*facts, None) for _, *facts in notes]

    def _site(self, name: str) -> Site:
        site = self.enter_context(Site(self.folder / name))
        site.env["PYTHONPATH"] = str(_ROOT)
        return site

    def _answer_and_note(self, request) -> Answer:
        answer = self._answer
        request.delay = answer.delay
        return answer

    def _strike(self, target: str, what: str, undo: contextlib.ExitStack) -> None:
        match target, what:
            case "redis", "killed":
                self._redis.kill()
                undo.callback(self._redis.start)
            case "redis", "hung":
                self._redis.hang()
                undo.callback(self._redis.resume)
            case "redis", "wiped":
                self._redis.wipe()
            case "ledger", _:
                if self._proxy:
                    self._proxy.hang() if what == "hung" else self._proxy.cut()
                    undo.callback(self._proxy.resume)
            case "channel", _:
                self._answer = _ANSWERS[what]
                if what == "hangs":
                    undo.callback(self._channel.release)
                undo.callback(setattr, self, "_answer", Answer())
            case _:
                undo.callback(_wait_until_ready, target, self.processes[target][0])
                for process in self.processes[target]:
                    process.kill()
                    undo.callback(process.start)


def _wait_until_ready(name: str, process: Process) -> None:
    sign = "beat: Starting..." if name in plan.BEATS else " ready."
    process.wait_until(lambda: sign in process.output())
