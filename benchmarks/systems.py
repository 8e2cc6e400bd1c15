"""Onebeat and its peers, each started with default settings behind the same three methods.

`send` and `send_batch` raise alerts. `drain` returns once the system has dealt with all of them.
"""

import contextlib
import importlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import urllib3
from celery import Celery

import alerts
from benchmarks.sink import Sink
from onebeat import broker, runtime
from onebeat_ops.servers import HOST, Process, find_program, free_port, is_listening
from tests.rig import RedisServer, Site, wait_for

ROOT = Path(__file__).parent.parent


class System:
    name: str

    def __init__(self, stack: contextlib.ExitStack, delay: float = 0) -> None:
        self.stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.sink = stack.enter_context(Sink(self.folder, delay))

    def send(self, kind: str, subject: int) -> None:
        raise NotImplementedError

    def send_batch(self, kind: str, subjects: range | list[int]) -> None:
        for subject in subjects:
            self.send(kind, subject)

    def drain(self) -> None:
        """Nothing is left, unless repeats wait in a queue."""


@contextlib.contextmanager
def running(system: type[System], **options) -> Iterator[System]:
    with contextlib.ExitStack() as stack:
        yield system(stack, **options)


class Onebeat(System):
    name = "Onebeat"

    def __init__(self, stack, database_url: str | None = None, processes: int = 2, delay=0) -> None:
        super().__init__(stack, delay)
        self.redis = stack.enter_context(RedisServer(self.folder))
        stores = {
            "redis_url": self.redis.url,
            "database_url": database_url or "sqlite:///ledger.db",
        }
        self.site = stack.enter_context(Site(self.folder, self.sink.url, **stores))
        if processes:
            self.worker = self.site.worker("-l", "WARNING", concurrency=processes, wait=False)
            self.site.beat()
            self.redis.wait_for_dispatchers(2)
        self.site.activate()

    def send(self, kind, subject):
        alerts.send(kind, subject=subject, title=f"Builder {subject} is low")

    def send_batch(self, kind, subjects):
        alerts.send_many(alerts.Alert(kind, n, f"Builder {n} is low") for n in subjects)


class ByTask(Onebeat):
    def __init__(self, stack, **options) -> None:
        super().__init__(stack, **options)
        self._producer = stack.enter_context(Celery(set_as_current=False))
        self._producer.conf.update(broker.celery_settings(runtime.current().settings))

    def send(self, kind, subject):
        alert = {"kind": kind, "subject": subject}
        self._producer.send_task(
            "alerts.dispatch", kwargs=alert, queue="onebeat.alerts", ignore_result=True
        )


class Recipe(System):
    name = "recipe"
    task = "send"

    def __init__(self, stack, processes: int = 2, delay=0) -> None:
        super().__init__(stack, delay)
        self.redis = stack.enter_context(RedisServer(self.folder))
        env = {"RECIPE_REDIS_URL": self.redis.url, "RECIPE_WEBHOOK_URL": self.sink.url}
        with mock.patch.dict(os.environ, env):
            recipe = importlib.reload(importlib.import_module("benchmarks.recipe"))
        stack.callback(recipe.app.close)
        self._delay = getattr(recipe, self.task).delay
        site = stack.enter_context(Site(self.folder))
        env |= {"PYTHONPATH": str(ROOT)}
        site.worker(
            "-l", "WARNING", app="benchmarks.recipe", concurrency=processes, env=env, wait=False
        )

    def send(self, kind, subject):
        self._delay(kind, subject, f"Builder {subject} is low")

    def drain(self):
        wait_for(lambda: not self.redis.client.exists("celery", "unacked"), 600)


class CeleryOnce(Recipe):
    name = "celery-once"
    task = "send_once"


class Alertmanager(System):
    """One notification for each alert, at once, as the others send."""

    name = "Alertmanager"

    def __init__(self, stack) -> None:
        super().__init__(stack)
        route = {"receiver": "sink", "group_by": ["..."], "group_wait": "0s"}
        receiver = {"name": "sink", "webhook_configs": [{"url": self.sink.url}]}
        config = self.folder / "alertmanager.yml"
        config.write_text(json.dumps({"route": route, "receivers": [receiver]}))
        port = free_port()
        command = [
            shutil.which("alertmanager") or find_program("prometheus-alertmanager"),
            f"--config.file={config}",
            f"--storage.path={self.folder}",
            f"--web.listen-address={HOST}:{port}",
            "--cluster.listen-address=",
        ]
        self.server = stack.enter_context(Process(command, self.folder / "alertmanager.log"))
        self.server.wait_until(lambda: is_listening(port))
        self._http = urllib3.HTTPConnectionPool(
            HOST, port, maxsize=16, headers={"Content-Type": "application/json"}
        )

    def send(self, kind, subject):
        self.send_batch(kind, [subject])

    def send_batch(self, kind, subjects):
        body = [
            {
                "labels": {"alertname": kind, "subject": str(n)},
                "annotations": {"summary": f"Builder {n} is low"},
            }
            for n in subjects
        ]
        assert self._http.request("POST", "/api/v2/alerts", body=json.dumps(body)).status == 200
