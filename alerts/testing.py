"""For an app's unit tests: see the alerts that its code raises, with no server and no network."""

import contextlib
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from alerts.channels import Channel
from alerts.delivery.dispatcher import Dispatcher
from alerts.delivery.notifier import Notifier
from alerts.message import Message
from onebeat import runtime
from onebeat.errors import SettingsError
from onebeat.ledger import MIGRATION_DEADLINE, Ledger
from onebeat.redis_client import Command
from onebeat.settings import Settings

_captured: dict[str, list[Message]] = {}


@contextlib.contextmanager
def capture() -> Iterator[list[Message]]:
    """Inside the block, alerts and resolves go to this list and nowhere else.

    Keys and windows are real, and start afresh. The app's `[kinds]` apply, if it has settings.
    """
    kinds = {}
    with contextlib.suppress(SettingsError):
        kinds = runtime.current().settings.kinds
    with tempfile.TemporaryDirectory(prefix="onebeat-test-") as folder:
        ledger = Path(folder, "ledger.db")
        ledger.write_bytes(_empty_ledger())
        channel = {"type": f"{__name__}:Capture", "name": folder}
        given = {"database_url": f"sqlite:///{ledger}", "channels": {"test": channel}}
        own = runtime.Runtime(Settings.model_validate(given | {"kinds": kinds}))
        own.supply(Notifier, _Synchronous(own))
        try:
            with contextlib.closing(own), runtime.using(own):
                yield _captured.setdefault(folder, [])
        finally:
            _captured.pop(folder, None)


class Capture(Channel):
    name: str

    def send(self, message: Message) -> None:
        _captured[self.name].append(message)


class _Synchronous(Notifier):
    """Returns only once everything is delivered, so that a test need not wait."""

    def notify(self, along: Sequence[Command] = ()) -> None:
        dispatcher = self._runtime.part(Dispatcher)
        dispatcher.wake()
        while dispatcher.is_busy(within=0.1):
            time.sleep(0.001)


@cache
def _empty_ledger() -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.closing(Ledger(f"sqlite:///{folder}/ledger.db")) as ledger:
            ledger.migrate(MIGRATION_DEADLINE)
        return Path(folder, "ledger.db").read_bytes()
