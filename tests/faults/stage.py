"""The servers and processes of a fault run, and how each fault is done to them.

A run is of one system, "onebeat" or "recipe", which has the machine to itself.
"""

import contextlib
import sqlite3
import time
from collections import defaultdict
from pathlib import Path

from tests.faults import journal, plan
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

    def __init__(self, folder: Path, postgres_url: str | None, system: str) -> None:
        super().__init__()
        self.folder, self._postgres_url, self._system = folder, postgres_url, system
        self.processes: dict[str, Process] = {}
        self._answer = Answer()

    def start(self, seed: int, seconds: int) -> None:
        self.redis = self.enter_context(RedisServer(self.folder / "redis"))
        self._channel = self.enter_context(Receiver())
        self._channel.answer = self._answer_and_note
        self._proxy = self._postgres_url and self.enter_context(Proxy(self._postgres_url))
        self.site = site = self.enter_context(Site(self.folder / self._system))
        site.env["PYTHONPATH"] = str(_ROOT)
        ledger_url = self._proxy.url if self._proxy else f"sqlite:///{self.folder}/ledger.db"
        # The header tells the checker which process sent each request.
        site.configure(
            f"""
            [channels.ops]
            type = "webhook"
            url = "{self._channel.url}/ops"
            headers = {{ sender = "${{PROCESS}}" }}

            [channels.paced]
            type = "tests.faults.paced.Paced"
            url = "{self._channel.url}/paced"
            headers = {{ sender = "${{PROCESS}}" }}

            [channels.pager]
            type = "webhook"
            url = "{self._channel.url}/pager"
            headers = {{ sender = "${{PROCESS}}" }}

            [[routes]]
            kind = "{plan.PAGE}"
            channels = ["ops"]
            escalate = [{{ after = {plan.ESCALATE_AFTER}, channels = ["pager"] }}]
            """,
            default_channels=plan.CHANNELS,
            redis_url=self.redis.url,
            database_url=ledger_url,
        )
        site.env["RECIPE_REDIS_URL"] = self.redis.url
        site.env["RECIPE_WEBHOOK_URL"] = f"{self._channel.url}/ops"
        app = "tests.faults.app" if self._system == "onebeat" else "benchmarks.recipe"
        for name in (*plan.WORKERS, *plan.BEATS, *plan.CALLERS):
            env = {"PROCESS": name, "ONEBEAT_REPLICA": f"replica-{name[-1]}"}
            if self._proxy:  # Replicas that share a SQLite ledger are on one machine.
                env["ONEBEAT_FALLBACK_DIR"] = str(self.folder / f"fallback-{name[-1]}")
            if name in plan.WORKERS:
                self.processes[name] = site.worker(app=app, wait=False, env=env)
            elif name in plan.CALLERS:
                args = ("-m", "tests.faults.caller", self._system, name, seed, seconds)
                self.processes[name] = site.spawn("python", *args, name="caller", env=env)
            elif self._system == "onebeat":
                self.processes[name] = site.beat(app=app, wait=False, env=env)
        for name, process in self.processes.items():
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

    def raises(self, kind: str) -> list[Raise]:
        paths = [self.site.folder / f"{caller}.{kind}.journal" for caller in plan.CALLERS]
        notes = [facts for path in paths for facts in journal.read(path)]
        return [Raise(*f) if len(f) > 4 else Raise(*f, f[-1], "unknown") for f in notes]

    def dispatched(self, published: list[Raise]) -> list[Raise]:
        """`published`, with those whose task has succeeded marked as queued."""
        notes = journal.read(self.site.folder / "dispatched.journal")
        ends = {title: ended for title, ended, *_ in notes}
        return [
            each._replace(ended=ends[each.title], status="queued") if each.title in ends else each
            for each in published
        ]

    def copies(self) -> dict[tuple[str, str], list[Copy]]:
        """By channel and kind."""
        found = defaultdict(list)
        for request in self._channel.accepted:
            body, times = request.json, (request.time, request.time + request.delay)
            messages = body.get("messages") or [body["data"]]
            for each in messages:
                resolved = each.get("resolved", body.get("type") == "alert.resolved")
                facts = each["subject"], resolved, each.get("count", 1), len(messages) > 1
                copy = Copy(each["title"], request.headers.get("sender"), *times, *facts)
                found[request.path[1:], each["kind"]].append(copy)
        return found

    def runs(self) -> list[Run]:
        notes = journal.read(self.site.folder / "jobs.journal")
        return [Run(*facts) if len(facts) > 5 else Run(*facts, None) for _, *facts in notes]

    def _answer_and_note(self, request) -> Answer:
        answer = self._answer
        request.delay = answer.delay
        return answer

    def _strike(self, target: str, what: str, undo: contextlib.ExitStack) -> None:
        match target, what:
            case "redis", "killed":
                self.redis.kill()
                undo.callback(self.redis.start)
            case "redis", "hung":
                self.redis.hang()
                undo.callback(self.redis.resume)
            case "redis", "wiped":
                self.redis.wipe()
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
                process = self.processes[target]
                process.kill()
                undo.callback(lambda: _wait_until_ready(target, process.start()))


def _wait_until_ready(name: str, process: Process) -> None:
    sign = "beat: Starting..." if name in plan.BEATS else " ready."
    process.wait_until(lambda: sign in process.output())
