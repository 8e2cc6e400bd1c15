"""What `onebeat up` supplies where the settings name nothing."""

import contextlib
import fcntl
import os
import secrets
import time
from collections.abc import Iterator
from pathlib import Path

from onebeat import runtime, settings
from onebeat.batches import batched
from onebeat.errors import Unavailable
from onebeat.settings import Settings, celery_app
from onebeat_ops.servers import PrivateRedis, StartError, free_port, write_secret

_CONSOLE_STOOD_IN = "console-stood-in"


@contextlib.contextmanager
def own(folder: Path, name: str = "up.lock") -> Iterator[None]:
    """Hold `folder` against a second `onebeat up`, until this process ends in any way."""
    try:
        folder.mkdir(exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        raise StartError(f"{folder} cannot be written: {error.strerror}") from None
    with (folder / name).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StartError(f"onebeat up is already running in {folder.parent}") from None
        yield


@contextlib.contextmanager
def supplied(folder: Path) -> Iterator[PrivateRedis | None]:
    """Fill the gaps in the settings for every process in this folder. Yields a Redis to start."""
    given = {key for key, value in settings.read().items() if value}
    given |= {key for key in ("redis_url", "database_url") if os.getenv(f"ONEBEAT_{key.upper()}")}
    if app := runtime.adopted():  # Its broker is its own, and holds the claims if it is Redis.
        given |= set(app.conf.get("onebeat") or ())
        given |= {"redis_url"} if celery_app.redis_broker(app) else set()
    redis, lines = None, []
    if "redis_url" not in given:
        # The same address every time, since an application may outlive this process.
        last = folder / "redis-port"
        port = free_port(preferred=int(last.read_text()) if last.exists() else None)
        last.write_text(str(port))
        redis = PrivateRedis(folder, port=port, password=remembered(folder / "redis-password"))
        lines.append(f'redis_url = "{redis.url}"')
    if "database_url" not in given:
        lines.append(f'database_url = "sqlite:///{folder.name}/ledger.db"')
    if "channels" not in given:
        lines.append('channels.console.type = "console"')
        (folder / _CONSOLE_STOOD_IN).touch()
    write_secret(settings.up_path(), "\n".join(lines))
    try:
        yield redis
    finally:
        settings.up_path().unlink(missing_ok=True)


def replace_console(folder: Path, now_set: Settings) -> None:
    """Once there are real channels, what was only printed must not hold back its repeats."""
    marker = folder / _CONSOLE_STOOD_IN
    if not marker.exists() or list(now_set.channels) == ["console"]:
        return
    from alerts.outbox import Outbox
    from alerts.store import resolution

    with contextlib.closing(runtime.Runtime(now_set)) as own, contextlib.suppress(Unavailable):
        printed = own.ledger.read(lambda db: resolution.told_only(db, "console", time.time()))
        for keys in batched(printed, 500):
            own.part(Outbox).end_windows(keys)
        marker.unlink()


def remembered(path: Path) -> str:
    """The secret that `path` holds, made on first use."""
    if not path.exists():
        write_secret(path, secrets.token_hex(16) + "\n")
    return path.read_text().strip()
