"""Child processes that never outlive their parent, and a private Redis made of one."""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Self, cast

HOST = "127.0.0.1"
START_SECONDS = 90

# Waits for its input to close, which the kernel does however the parent ends, even by SIGKILL.
_GUARD = 'read _; kill -s KILL -- "-$1"'
# The command waits for its guard, or a parent that was killed in between would leave it running.
_ONCE_GUARDED = 'read _ && exec "$@" </dev/null'
# Below the range from which systems give ports to outgoing connections.
_PORTS = range(16000, 32000)
_reservations: deque[socket.socket] = deque()


class StartError(Exception):
    """A program is missing, or did not come up."""


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


def free_port(preferred: int | None = None) -> int:
    """A TCP port that is free, and that this function will not give to another process.

    A server may bind it seconds later, or die and come back on it. Holding the UDP port of the
    same number reserves it meanwhile, with no lock file to go stale.
    """
    while True:
        port, preferred = preferred or random.SystemRandom().choice(_PORTS), None
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        with contextlib.suppress(OSError):
            reservation.bind((HOST, port))
            if _is_free(port):
                _reservations.append(reservation)
                if len(_reservations) > 100:
                    _reservations.popleft().close()
                return port
        reservation.close()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def find_program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise StartError(f"{name} is not on PATH: install it from your system's packages")


class Process:
    """A command in a process group of its own, with its output appended to a file."""

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
    ) -> None:
        self.command, self.log, self.cwd, self.env, self.user = command, log, cwd, env, user
        self.name = log.stem
        self._guard: subprocess.Popen[bytes] | None = None
        self._log_start = self._log_read = 0

    def start(self) -> Self:
        """Start the command, or start it again after it has ended."""
        self.kill()
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self._log_start = self._log_read = log.tell()
            self._child = subprocess.Popen(
                ["/bin/sh", "-c", _ONCE_GUARDED, self.name, *self.command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=self.cwd,
                env=self.env,
                user=self.user,
                start_new_session=True,
            )
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "guard", str(self.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        with cast(IO[bytes], self._child.stdin) as cue:
            cue.write(b"\n")
        return self

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def alive(self) -> bool:
        return self._guard is not None and self._child.poll() is None

    def new_lines(self) -> list[str]:
        """The whole lines that it has written since the last call."""
        with self.log.open("rb") as log:
            log.seek(self._log_read)
            text = log.read()
        text = text[: text.rfind(b"\n") + 1]
        self._log_read += len(text)
        return text.decode(errors="replace").splitlines()

    def output(self) -> str:
        """What it has written since it was last started."""
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def wait_until(self, ready: Callable[[], object]) -> Self:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            if not self.alive or time.monotonic() > deadline:
                self.kill()
                last_lines = "\n".join(self.output().splitlines()[-15:])
                raise StartError(f"{self.name} did not start. {self.log} ends:\n{last_lines}")
            time.sleep(0.02)
        return self

    def wait_for_text(self, text: str) -> Self:
        return self.wait_until(lambda: text in self.output())

    def wait(self, timeout: float) -> int:
        return self._child.wait(timeout)

    def signal(self, number: int) -> None:
        """Signal the first process alone, as a supervisor does."""
        if self.alive:
            self._child.send_signal(number)

    def pause(self) -> None:
        self._signal_group(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal_group(signal.SIGCONT)

    def stop(self, timeout: float = 15) -> None:
        self.resume()
        stop_all([self], timeout)

    def kill(self) -> None:
        if self._guard is None:
            return
        self._signal_group(signal.SIGKILL)
        self._guard.kill()
        self._guard.communicate()
        self._guard = None
        self._child.wait()

    def _signal_group(self, number: int) -> None:
        if self._guard is None:
            return
        # macOS refuses to signal a group that holds only ended processes.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def __enter__(self) -> Self:
        return self if self.alive else self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()


def stop_all(processes: Sequence[Process], timeout: float = 15) -> None:
    """Ask them all to end, then kill what is left after `timeout`."""
    deadline = time.monotonic() + timeout
    for process in processes:
        process.signal(signal.SIGTERM)
    for process in processes:
        if process.alive:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(deadline - time.monotonic())
        process.kill()


def write_secret(path: Path, text: str) -> None:
    """Write a file that only its owner can read."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    path.write_text(text, encoding="utf-8")


class PrivateRedis(Process):
    """A Redis on loopback that keeps nothing on disk. `config` adds lines of redis.conf."""

    def __init__(
        self, folder: Path, *, port: int | None = None, password: str = "", config: str = ""
    ) -> None:
        self.port = port or free_port()
        self.url = f"redis://{f':{password}@' if password else ''}{HOST}:{self.port}/0"
        # A file, because every user of the machine can read a command line.
        path = folder.absolute() / f"redis-{self.port}.conf"
        write_secret(
            path, f'bind {HOST}\nport {self.port}\nsave ""\nrequirepass "{password}"\n{config}\n'
        )
        super().__init__([find_program("redis-server"), path], path.with_suffix(".log"), cwd=folder)

    def start(self) -> Self:
        return super().start().wait_until(lambda: is_listening(self.port))
