"""PgBouncer in transaction mode, as teams put it in front of PostgreSQL."""

import os
import shutil
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from onebeat_ops.servers import HOST, Process, find_program, free_port, is_listening


class PgBouncer(Process):
    """`url` is the given URL by way of the pooler, which has `size` sessions for each database."""

    def __init__(self, url: str, size: int = 5) -> None:
        user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        self.folder = Path(tempfile.mkdtemp(prefix="onebeat-pgbouncer-"))
        server, self.port = urlsplit(url), free_port()
        self.url = url.replace(f"{HOST}:{server.port}", f"{HOST}:{self.port}")
        (self.folder / "users.txt").write_text(f'"{server.username}" ""\n')
        lines = [
            "[databases]",
            f"* = host={HOST} port={server.port}",
            "[pgbouncer]",
            f"listen_addr = {HOST}",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = trust",
            "auth_file = users.txt",
            "pool_mode = transaction",
            f"default_pool_size = {size}",
            "max_client_conn = 300",
        ]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")
        if user:
            for path in (self.folder, *self.folder.iterdir()):
                shutil.chown(path, user)
        command = [find_program("pgbouncer"), "pgbouncer.ini"]
        super().__init__(command, self.folder / "pgbouncer.log", cwd=self.folder, user=user)

    def start(self):
        return super().start().wait_until(lambda: is_listening(self.port))

    def __exit__(self, *_) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)
