"""The processes of `onebeat up`: started together, kept running, and stopped together."""

import contextlib
import itertools
import math
import os
import shutil
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Self

import click

from alerts import channels
from onebeat import hosting, runtime, settings
from onebeat.errors import redact
from onebeat_ops.servers import PrivateRedis, Process, is_listening, stop_all
from onebeat_ops.up import defaults, launch
from onebeat_ops.up.pages import pages

RESTART_PAUSE = 3
STOP_SECONDS = 10


class TimeIsUp(Exception):
    """The duration given with --for has passed."""


def _print(name: str, line: str) -> None:
    click.echo(f"{click.style(f'{name:<17}|', dim=True)} {line}")


class Stack:
    """`show` is handed each line that a process writes, after the process's name."""

    def __init__(self, show: Callable[[str, str], None] = _print) -> None:
        self.folder = settings.up_path().parent
        self._show = show
        self._numbers = itertools.count(1)
        self._redis: PrivateRedis | None = None
        self._replicas: list[Process] = []
        self._pages: list[Process] = []
        self._restart_at: dict[Process, float] = {}
        self._ends_at = math.inf

    def __enter__(self) -> Self:
        settings.read()  # A file that is missing or unreadable is said before anything is made.
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(defaults.own(self.folder))
            self._redis = cleanup.enter_context(defaults.supplied(self.folder))
            # One message for a mistake, not one from each process.
            self._settings = settings.load(runtime.adopted())
            if self._settings.token:
                self._settings.require_token()
            channels.load(self._settings.channels)
            hosting.jobs(self._settings)
            shutil.rmtree(self.folder / "logs", ignore_errors=True)
            if self._redis:
                cleanup.enter_context(self._redis)
            defaults.replace_console(self.folder, self._settings)
            cleanup.callback(self._stop)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start(self, replicas: int, seconds: float | None) -> None:
        self._start_replicas(replicas)
        # Only now, because Flower asks the workers about themselves as it starts.
        offered = pages(self.folder, self._settings)
        served = {
            self._spawn(page.extra, page.arguments, page.env, self._pages): page.port
            for page in offered
            if page.installed
        }
        for process, port in served.items():
            process.wait_until(partial(is_listening, port))
        self._ends_at = time.monotonic() + (seconds or math.inf)
        click.echo(f"{'Replicas':<12} {replicas}, each a worker and a beat")
        click.echo(f"{'Redis':<12} {redact(self._settings.require_redis())}")
        click.echo(f"{'Ledger':<12} {redact(self._settings.database_url).partition('?')[0]}")
        click.echo(f"{'Channels':<12} {', '.join(self._settings.channels)}")
        click.echo("\n".join(map(str, offered)))
        click.secho("Onebeat is up. Ctrl-C stops it.", bold=True)

    def watch(self, until: Callable[[], object] = lambda: False, seconds: float = math.inf) -> bool:
        """Pass on what the processes write, and restart those that end. True if `until` came."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self._relay()
            if until():
                return True
            if time.monotonic() > self._ends_at:
                raise TimeIsUp
            self._restart_ended()
            time.sleep(0.1)
        return False

    def deploy(self) -> None:
        """Replace every replica with a new one, which remembers nothing."""
        count = len(self._replicas) // 2
        stop_all(self._replicas, STOP_SECONDS)
        self._relay()
        self._replicas.clear()
        self._start_replicas(count)

    @contextlib.contextmanager
    def without_redis(self) -> Iterator[None]:
        """Kill the private Redis, and bring it back empty."""
        redis, self._redis = self._redis, None
        assert redis
        redis.kill()
        try:
            yield
        finally:
            self._redis = redis.start()

    def _start_replicas(self, count: int) -> None:
        for number in itertools.islice(self._numbers, count):
            name = f"replica-{number}"
            worker = ["worker", "--concurrency=2", f"--hostname={name}@%h"]
            beat = ["beat", "--scheduler=onebeat:Scheduler"] if runtime.adopted() else ["beat"]
            self._spawn(f"{name}.worker", worker, {"ONEBEAT_REPLICA": name}, self._replicas)
            self._spawn(f"{name}.beat", beat, {"ONEBEAT_REPLICA": name}, self._replicas)
        for process in self._replicas:
            process.wait_for_text(launch.READY)

    def _spawn(
        self, name: str, arguments: list[str], env: dict[str, str], group: list[Process]
    ) -> Process:
        # Celery lets these override its settings, and they are meant for the user's own app.
        own = runtime.adopted()
        inherited = {k: v for k, v in os.environ.items() if own or not k.startswith("CELERY_")}
        log = self.folder / "logs" / f"{name}.log"
        env = inherited | env | {"PYTHONUNBUFFERED": "1"}
        group.append(Process(launch.command(*arguments), log, env=env).start())
        return group[-1]

    def _relay(self) -> None:
        for process in self._replicas + self._pages:
            for line in process.new_lines():
                if line.strip() and line != launch.READY:
                    self._show(process.name, line)

    def _restart_ended(self) -> None:
        now = time.monotonic()
        for process in filter(None, [self._redis, *self._replicas, *self._pages]):
            if process.alive:
                continue
            if process not in self._restart_at:
                _print(process.name, f"ended with status {process.wait(0)}; starting it again")
                self._restart_at[process] = now + RESTART_PAUSE
            elif now > self._restart_at[process]:
                del self._restart_at[process]
                process.start()

    def _stop(self) -> None:
        runtime.reset()
        stop_all(self._replicas + self._pages, STOP_SECONDS)
        self._relay()
