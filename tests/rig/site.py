"""A user's folder: an onebeat.toml, and the real processes that are started in it."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

from onebeat_ops.servers import Process

PROGRAMS = Path(sys.executable).parent


def environment_without_settings() -> dict[str, str]:
    prefixes = ("ONEBEAT_", "CELERY_", "FLOWER_")
    return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}


class Site:
    """`settings` are top-level keys. With a `webhook_url` there is one channel, `ops`."""

    def __init__(self, folder: Path, webhook_url: str | None = None, **settings) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.config = folder / "onebeat.toml"
        self.webhook_url = webhook_url
        self.settings = settings
        self.env = {"ONEBEAT_CONFIG": str(self.config), "PYTHONUNBUFFERED": "1"}
        self.env["ONEBEAT_FALLBACK_DIR"] = str(folder / "fallback")
        self.processes: list[Process] = []
        self._tables = ""
        self._activation: contextlib.ExitStack | None = None
        self.configure()

    def configure(self, tables: str = "", *, replace: bool = False, **settings) -> None:
        """Add TOML tables (or `replace` those added so far), and set top-level keys.

        None removes a key. `webhook_url=None` removes the channel.
        """
        self.webhook_url = settings.pop("webhook_url", self.webhook_url)
        self.settings |= settings
        self._tables = ("" if replace else self._tables) + textwrap.dedent(tables) + "\n"
        lines = [f"{k} = {json.dumps(v)}" for k, v in self.settings.items() if v is not None]
        if self.webhook_url:
            lines += ["[channels.ops]", 'type = "webhook"', f'url = "{self.webhook_url}"']
        self.config.write_text("\n".join([*lines, self._tables]), encoding="utf-8")
        if self._activation:
            _reset_runtime()

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def activate(self):
        """Point this process at the site, until the site is closed."""
        self._activation = self._activation or contextlib.ExitStack()
        self._activation.callback(_reset_runtime)
        self._activation.enter_context(mock.patch.dict(os.environ, self.env))
        _reset_runtime()
        return self

    def spawn(self, program: str, *args, name: str = "", env: dict | None = None) -> Process:
        """Start a program, such as onebeat, celery or python, and do not wait for it."""
        log = self.folder / f"{name or Path(program).name}-{len(self.processes)}.log"
        process = Process(_command(program, args), log, cwd=self.folder, env=self._environ(env))
        self.processes.append(process)
        return process.start()

    def worker(self, *args, app="tasks", concurrency=2, wait=True, env=None) -> Process:
        options = ["-l", "INFO", "-c", concurrency, "-n", f"worker-{len(self.processes)}@%h"]
        worker = self.spawn("celery", "-A", app, "worker", *options, *args, name="worker", env=env)
        return wait_until_ready(worker) if wait else worker

    def beat(self, *args, app="tasks", wait=True, env=None) -> Process:
        beat = self.spawn("celery", "-A", app, "beat", "-l", "INFO", *args, name="beat", env=env)
        return wait_until_ready(beat) if wait else beat

    def replicas(self, count: int = 2, app: str = "tasks") -> list[tuple[Process, Process]]:
        """Start a worker and a beat for each replica, side by side."""
        workers = [self.worker(app=app, wait=False) for _ in range(count)]
        beats = [self.beat(app=app, wait=False) for _ in range(count)]
        for process in workers + beats:
            wait_until_ready(process)
        return list(zip(workers, beats, strict=True))

    def run(self, program: str, *args, check=True, timeout=90, env=None, input=""):
        """Run a program to its end and return the CompletedProcess, with text output."""
        __tracebackhide__ = True
        done = subprocess.run(
            _command(program, args),
            cwd=self.folder,
            env=self._environ(env),
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        if check and done.returncode:
            raise AssertionError(f"{program} exited {done.returncode}:\n{done.stdout}{done.stderr}")
        return done

    def onebeat(self, *args, **options) -> subprocess.CompletedProcess:
        return self.run("onebeat", *args, **options)

    def python(self, code: str, *args, **options) -> subprocess.CompletedProcess:
        return self.run("python", "-c", textwrap.dedent(code), *args, **options)

    def spawn_python(self, code: str, *args, **options) -> Process:
        return self.spawn("python", "-c", textwrap.dedent(code), *args, **options)

    def _environ(self, extra: dict | None) -> dict[str, str]:
        return environment_without_settings() | self.env | (extra or {})

    def __enter__(self):
        return self

    def __exit__(self, *_) -> None:
        for process in self.processes:
            process.kill()
        if self._activation:
            self._activation.close()


def wait_until_ready(process: Process) -> Process:
    """Wait for a worker or a beat, also after its `start()` has brought it back."""
    sign = " ready." if "worker" in process.command else "beat: Starting..."
    return process.wait_for_text(sign)


def _command(program: str, args) -> list[str]:
    installed = PROGRAMS / program
    return [str(installed if installed.exists() else program), *map(str, args)]


def _reset_runtime() -> None:
    from onebeat import runtime  # late, so that a benchmark's peer never loads Onebeat

    runtime.reset()
