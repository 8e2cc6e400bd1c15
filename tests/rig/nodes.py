"""Lets pytest-celery's nodes drive local processes in place of Docker containers."""

import signal as signals

from onebeat_ops.servers import Process
from tests.rig.site import wait_until_ready


class LocalContainer:
    """The part of a container's interface that a pytest-celery node calls."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.name = self.id = process.name

    @property
    def status(self) -> str:
        return "running" if self.process.alive else "exited"

    def ready(self) -> bool:
        return self.process.alive

    def logs(self) -> str:
        return self.process.output()

    def kill(self, signal: str = "SIGKILL") -> None:
        if signal == "SIGKILL":
            self.process.kill()
        else:
            self.process.signal(signals.Signals[signal])

    def restart(self, timeout: float) -> None:
        self.process.stop(timeout)
        self.process.start()

    def reload(self) -> None:
        """A process has no cached state to refresh."""

    def teardown(self) -> None:
        self.process.kill()


class RedisContainer(LocalContainer):
    @property
    def celeryconfig(self) -> dict:
        return {"url": self.process.url, "host_url": self.process.url}


class WorkerContainer(LocalContainer):
    def restart(self, timeout: float) -> None:
        super().restart(timeout)
        wait_until_ready(self.process)
