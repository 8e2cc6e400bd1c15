"""A PostgreSQL of the test run's own, with durable commits."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from onebeat_ops.servers import HOST, Process, find_program, free_port


def postgres_programs() -> Path:
    # Debian keeps the server's programs off PATH.
    packaged = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return (packaged[-1] if packaged else Path(find_program("initdb"))).parent


class PostgresServer(Process):
    """Use it in a `with`, which removes its files."""

    def __init__(self) -> None:
        # PostgreSQL refuses to run as root, and another user cannot enter pytest's folders.
        user = "nobody" if os.geteuid() == 0 else None
        self.folder = Path(tempfile.mkdtemp(prefix="onebeat-postgres-"))
        if user:
            shutil.chown(self.folder, user)
        self.port = free_port()
        programs = postgres_programs()
        options = ["--username=onebeat", "--auth=trust", "--encoding=UTF8", "--no-locale"]
        subprocess.run(
            [programs / "initdb", "--no-sync", *options, "data"],
            cwd=self.folder,
            user=user,
            check=True,
            stdout=subprocess.DEVNULL,
        )
        settings = {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 300,
            "dynamic_shared_memory_type": "mmap",
        }
        command = [
            programs / "postgres",
            "-D",
            "data",
            *(f"--{k}={v}" for k, v in settings.items()),
        ]
        super().__init__(command, self.folder / "postgres.log", cwd=self.folder, user=user)

    def start(self):
        return super().start().wait_for_text("ready to accept connections")

    def create_database(self) -> str:
        """Make an empty database and return its SQLAlchemy URL."""
        name = f"test_{uuid.uuid4().hex}"
        self._execute(f"create database {name}")
        return f"postgresql+psycopg://onebeat@{HOST}:{self.port}/{name}"

    def drop_database(self, url: str) -> None:
        self._execute(f"drop database {url.rpartition('/')[2]} with (force)")

    def _execute(self, statement: str) -> None:
        with psycopg.connect(
            host=HOST, port=self.port, user="onebeat", dbname="postgres", autocommit=True
        ) as connection:
            connection.execute(statement)

    def __exit__(self, *_) -> None:
        self.signal(signal.SIGQUIT)  # at once, and unlike SIGKILL it frees shared memory
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)
