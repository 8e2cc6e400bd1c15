"""Two replicas on whatever stores a site names, and the story that must hold on all of them."""

import contextlib
import json
import math
import time
from pathlib import Path

from tests.rig import Receiver, Site, wait_for, wait_until_ready

_APP = """
import onebeat
from tasks import app

@app.task(name="meter", base=onebeat.WindowTask, safe_to_repeat=False)
def meter():
    with open("windows", "a") as file:
        print(onebeat.current_window().end.timestamp(), file=file)

app.conf.beat_schedule = {"meter": {"task": "meter", "schedule": 1}}
"""

_RAISE = """
import json, sys
import alerts
from project import app

direct = [alerts.send("trial", sys.argv[1]).status for _ in range(2)]
task = app.send_task("alerts.dispatch", kwargs={"kind": "trial", "subject": sys.argv[1]})
print(json.dumps([*direct, task.get(timeout=30)["outcome"]]))
"""


class Deployment:
    def __init__(self, site: Site, receiver: Receiver) -> None:
        self.site, self._receiver = site, receiver
        site.write("project.py", _APP)
        site.write("windows", "")
        site.env["ROLE"] = "caller"
        channel = f"""
            [channels.ops]
            type = "webhook"
            url = "{receiver.url}"
            headers = {{ role = "${{ROLE}}" }}
        """
        site.configure(channel, webhook_url=None)

    def start(self, replicas: int = 2):
        self.processes = [
            start(app="project", wait=False, env={"ROLE": role})
            for role, start in (("worker", self.site.worker), ("beat", self.site.beat))
            for _ in range(replicas)
        ]
        for process in self.processes:
            wait_until_ready(process)
        return self

    def sends_once(self, subject: str) -> None:
        """A repeat is turned away in a caller and in a worker, whose result can be fetched."""
        outcomes = json.loads(self.site.python(_RAISE, subject).stdout)
        assert outcomes == ["accepted", "duplicate", "duplicate"]
        assert len(wait_for(lambda: self.senders(subject), what=f"the alert on {subject}")) == 1

    def wakes_a_worker(self) -> None:
        """A bare caller leaves its alert to a replica."""

        def is_left() -> bool:
            # On a slow machine a caller may give up on Redis, and deliver by itself.
            subject = f"urgent-{time.time()}"
            self.site.python(f"import alerts; alerts.send('trial', '{subject}', severity='P0')")
            return wait_for(lambda: self.senders(subject)) != ["caller"]

        wait_for(is_left, what="a replica to be woken")

    def runs_the_job(self, timeout: float = 30) -> None:
        """The job is not safe to repeat, so it runs only with Redis, the broker and a worker."""
        now = math.ceil(time.time())
        wait_for(lambda: sum(due >= now for due in self.windows()) >= 3, timeout, "three windows")
        windows = self.windows()
        assert len(windows) == len(set(windows))
        assert all(process.alive for process in self.processes)

    def senders(self, subject: str) -> list[str]:
        accepted = self._receiver.accepted
        return [
            each.headers["role"] for each in accepted if each.json["data"]["subject"] == subject
        ]

    def windows(self) -> list[float]:
        return list(map(float, (self.site.folder / "windows").read_text().split()))


def stay_apart(folder: Path, **servers: str) -> None:
    """Two namespaces raise the same alert and run the same job, and neither sees the other's."""
    with contextlib.ExitStack() as stack:
        both = []
        for name in ("staging", "production"):
            own = {"namespace": name, "database_url": f"sqlite:///{folder / name}.db"}
            site = stack.enter_context(Site(folder / name, **own, **servers))
            both.append(Deployment(site, stack.enter_context(Receiver())).start(replicas=1))
        for deployment in both:
            deployment.sends_once("shared")
            deployment.wakes_a_worker()
        staging, production = both
        wait_for(
            lambda: len({*staging.windows()} & {*production.windows()}) >= 3,
            what="both to run the same windows",
        )
        assert [len(each.senders("shared")) for each in both] == [1, 1]
        ping = "from project import app; print(len(app.control.ping(timeout=2)))"
        assert wait_for(lambda: int(staging.site.python(ping).stdout)) == 1
