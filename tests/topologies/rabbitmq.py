"""A RabbitMQ of the test run's own, of which nothing listens beyond loopback."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from onebeat_ops.servers import HOST, find_program
from tests.rig import Process, free_port, is_listening

# What Debian puts on PATH is a wrapper that changes user and uses the system's folders.
_PACKAGED = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")


class RabbitMQ(Process):
    def __init__(self, folder: Path, epmd_port: int) -> None:
        self.port, node_port = free_port(), free_port()
        self.url = f"amqp://guest:guest@{HOST}:{self.port}//"
        (folder / "rabbitmq.conf").write_text(f"listeners.tcp.1 = {HOST}:{self.port}\n")
        (folder / "plugins").write_text("[].")
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_PORT": str(epmd_port),
            "ERL_EPMD_ADDRESS": HOST,
            "RABBITMQ_NODENAME": f"rabbit{self.port}@localhost",
            "RABBITMQ_DIST_PORT": str(node_port),
            "RABBITMQ_CONF_ENV_FILE": str(folder / "none"),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none"
            " -kernel inet_dist_use_interface {127,0,0,1}",
        }
        program = _PACKAGED if _PACKAGED.exists() else find_program("rabbitmq-server")
        super().__init__([program], folder / "rabbitmq.log", cwd=folder, env=env)

    def start(self):
        return super().start().wait_until(lambda: is_listening(self.port))


@contextlib.contextmanager
def rabbitmq(folder: Path) -> Iterator[RabbitMQ]:
    """Left alone, Erlang starts a name server that listens everywhere and outlives it."""
    port = free_port()
    command = [find_program("epmd"), "-address", HOST, "-port", str(port)]
    with Process(command, folder / "epmd.log") as epmd:
        epmd.wait_until(lambda: is_listening(port))
        with RabbitMQ(folder, port) as server:
            yield server
