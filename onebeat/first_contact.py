"""Tells a process that has never reached a store, a likely mistake, from one in an outage.

With Redis out of reach, a file on the process's machine is all that `onebeat health` can read.
"""

import contextlib
import hashlib
import logging
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from onebeat.errors import Unavailable
from onebeat.runtime import Runtime

log = logging.getLogger(__name__)

_GRACE = 5.0
_BETWEEN_COMPLAINTS = 60.0
_FILE_LAPSES = 15.0


class FirstContact:
    def __init__(self, runtime: Runtime, role: str) -> None:
        self._role, self._file = role, _file(runtime, role)
        self._reached: set[str] = set()
        self._complain_at = dict.fromkeys(("Redis", "the ledger"), time.monotonic() + _GRACE)

    @contextlib.contextmanager
    def trying(self, store: str) -> Iterator[None]:
        """Note whether the block reaches `store`, and swallow its `Unavailable`."""
        try:
            yield
        except Unavailable as error:
            self._failed(store, error)
        else:
            self._succeeded(store)

    def _succeeded(self, store: str) -> None:
        if store == "Redis" and store not in self._reached:
            with contextlib.suppress(OSError):
                self._file.unlink()
        self._reached.add(store)

    def _failed(self, store: str, error: Unavailable) -> None:
        if store in self._reached:
            return
        if store == "Redis":
            with contextlib.suppress(OSError):
                descriptor = os.open(self._file, os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
                with open(descriptor, "rb"):
                    os.utime(descriptor)
        if time.monotonic() > self._complain_at[store]:
            self._complain_at[store] = time.monotonic() + _BETWEEN_COMPLAINTS
            log.error(
                "This %s has never reached %s. Unless that is down, the settings are wrong: "
                "run `onebeat doctor`. %s",
                *(self._role, store, error),
            )


def never_reached_redis(runtime: Runtime, role: str) -> bool:
    """Whether this replica's `role` is running on this machine, and has yet to reach Redis."""
    try:
        file = _file(runtime, role).lstat()
    except OSError:
        return False
    return os.geteuid() in (0, file.st_uid) and time.time() - file.st_mtime < _FILE_LAPSES


def _file(runtime: Runtime, role: str) -> Path:
    who = repr((runtime.settings.redis_url, runtime.settings.namespace, runtime.replica, role))
    folder = "/tmp"
    with contextlib.suppress(OSError):  # A read-only root has no temporary folder.
        folder = tempfile.gettempdir()
    return Path(folder, f"onebeat-{hashlib.sha256(who.encode()).hexdigest()[:16]}.unreached")
