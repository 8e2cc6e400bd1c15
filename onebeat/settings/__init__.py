"""Where the settings come from: the environment, then a Celery app, then onebeat.toml."""

import contextlib
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onebeat.errors import SettingsError
from onebeat.settings import celery_app
from onebeat.settings.model import Settings
from onebeat.settings.sections import expand, validate

__all__ = ["Settings", "load", "path", "read", "up_path"]

_PARSED_LATER = ("channels", "checks", "maintenance", "reconcile")
_TABLES = (*_PARSED_LATER, "kinds", "routes", "inhibits")
_LOCAL_LEDGER = "sqlite:///.onebeat/ledger.db"
_LARGEST_FILE = 10 * 2**20


def path() -> Path:
    return Path(os.environ.get("ONEBEAT_CONFIG") or "onebeat.toml").expanduser().absolute()


def up_path() -> Path:
    """Where `onebeat up`, while it runs, names the stores and channel that it has supplied."""
    return path().parent / ".onebeat" / "up.toml"


def read() -> dict[str, Any]:
    """The settings file as it is written, or nothing if there is none and none was named."""
    return _read(path()) if path().exists() or os.environ.get("ONEBEAT_CONFIG") else {}


def _read(file: Path) -> dict[str, Any]:
    try:
        if file.stat().st_size > _LARGEST_FILE:
            raise SettingsError(f"{file}: is larger than 10 MiB")
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{file}: is not UTF-8; save it with that encoding") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{file}: is not valid TOML: {error}{_hint(error)}") from None


def _hint(error: tomllib.TOMLDecodeError) -> str:
    bad_value = str(error).startswith(("Invalid value", "Expected newline"))
    return (
        '; text needs straight quotes, as in "30m", and true and false are lower case' * bad_value
    )


def load(app: Any = None) -> Settings:
    """The settings in force. `app` is the Celery app that hosts Onebeat."""
    table = _layers(app)
    if not table and not app and not path().exists():
        raise SettingsError(
            f"there is no {path()}: write one with `onebeat init`, name one in ONEBEAT_CONFIG, or "
            "set ONEBEAT_REDIS_URL and ONEBEAT_DATABASE_URL"
        )
    now = {key: value for key, value in table.items() if key not in _PARSED_LATER}
    table |= expand(now | {"app_database_url": None}, "") | _app_database(table)
    settings = validate(Settings, {"database_url": _LOCAL_LEDGER} | table, "")

    urls = {name: getattr(settings, name) for name in ("database_url", "app_database_url")}
    update: dict[str, Any] = {name: _database(url) for name, url in urls.items() if url}
    if app and not settings.redis_url:  # Not validated: whatever form Celery accepts is right.
        update["redis_url"] = celery_app.redis_broker(app) or celery_app.redis_backend(app)
    settings = settings.model_copy(update=update)
    settings._ledger_is_default = "database_url" not in table
    _check_stores(settings, hosted=bool(app))
    return settings


def _layers(app: Any) -> dict[str, Any]:
    """Each top-level key from the first source that has it."""
    own = (app.conf.get("onebeat") if app else None) or {}
    if not isinstance(own, Mapping):
        raise SettingsError("the app's `onebeat` setting must be a dict")
    table = (_read(up_path()) if up_path().exists() else {}) | read()
    if "channels" in own and "channels" in table:  # Routes go with the channels that they name.
        table = {k: v for k, v in table.items() if k not in ("routes", "default_channels")}
    return {**table, **own, **_overrides()}


def _check_stores(settings: Settings, hosted: bool) -> None:
    """Both stores may be left out on a laptop, where every channel is the console.

    An app that alerts nobody may leave out the ledger: its jobs are safe, since Redis decides.
    """
    prints = all(
        str(one.get("type")).strip().lower() == "console" for one in settings.channels.values()
    )
    on_a_laptop = prints and settings.channels and settings.database_url.startswith("sqlite")
    missing = []
    if not settings.redis_url and not on_a_laptop:
        missing.append("redis_url")
    if settings.ledger_is_default and not (
        prints if hosted else on_a_laptop and not settings.redis_url
    ):
        missing.append("database_url")
    if missing:
        hint = " (`onebeat up` supplies both while it runs)" * (len(missing) == 2)
        raise SettingsError("; ".join(f"{key}: is required" for key in missing) + hint)


def _app_database(table: Mapping[str, Any]) -> dict[str, Any]:
    """With a variable that is not set it stays as written: only checks and reconcile need it."""
    url = table.get("app_database_url")
    with contextlib.suppress(SettingsError):
        url = expand(url, "")
    return {"app_database_url": url}


def _overrides() -> dict[str, Any]:
    names = {key: f"ONEBEAT_{key.upper()}" for key in Settings.model_fields if key not in _TABLES}
    return {key: os.environ[name] for key, name in names.items() if os.environ.get(name)}


def _database(url: str) -> str:
    """`url` with its driver named, and a SQLite file placed beside the settings, not the caller."""
    scheme, _, rest = url.partition("://")
    # Whichever driver the user's own app names, such as asyncpg, these are the ones installed.
    database = scheme.partition("+")[0]
    if database in ("postgres", "postgresql"):
        return f"postgresql+psycopg://{rest}"
    if database == "sqlite" and rest[1:] not in ("", ":memory:"):
        return f"sqlite:///{path().parent / os.path.expanduser(rest[1:])}"
    return url
