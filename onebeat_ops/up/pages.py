"""The console and Flower, each on loopback and behind a password."""

import os
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from onebeat.settings import Settings
from onebeat_ops import web
from onebeat_ops.servers import HOST, free_port
from onebeat_ops.up.defaults import remembered


@dataclass(frozen=True)
class Page:
    title: str
    extra: str
    modules: tuple[str, ...]
    arguments: list[str]
    env: dict[str, str]
    port: int
    login: str

    @property
    def installed(self) -> bool:
        return all(find_spec(module) for module in self.modules)

    def __str__(self) -> str:
        if self.installed:
            return f"{self.title:<12} http://{HOST}:{self.port}  ({self.login})"
        return f'{self.title:<12} not started: it needs the extra "{self.extra}"'


def pages(folder: Path, settings: Settings) -> list[Page]:
    path = folder / "password"
    password = remembered(path)
    # Output that is not a terminal is somebody's log.
    shown = password if sys.stdout.isatty() else f"in {os.path.relpath(path)}"
    page_port, flower_port = free_port(preferred=9595), free_port(preferred=5555)
    flower_login = os.environ.get("FLOWER_BASIC_AUTH")
    return [
        Page(
            title="Console",
            extra="serve",
            modules=web.MODULES,
            arguments=["serve", "--port", str(page_port)],
            env={} if settings.token else {"ONEBEAT_TOKEN": password},
            port=page_port,
            login="your token" if settings.token else f"token {shown}",
        ),
        Page(
            title="Flower",
            extra="flower",
            modules=("flower",),
            arguments=["flower", f"--address={HOST}", f"--port={flower_port}", "--logging=warning"],
            env={"FLOWER_BASIC_AUTH": flower_login or f"onebeat:{password}"},
            port=flower_port,
            login="your FLOWER_BASIC_AUTH" if flower_login else f"user onebeat, password {shown}",
        ),
    ]
