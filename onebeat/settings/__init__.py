"""Where the settings come from: onebeat.toml or a Celery app, then the environment."""

import contextlib
import logging
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onebeat.errors import SettingsError
from onebeat.settings.model import REDIS_SCHEMES, Settings
from onebeat.settings.sections import expand, validate

__all__ = ["Settings", "load", "path", "read", "up_path"]

log = logging.getLogger(__name__)

_PARSED_LATER = ("channels", "checks", "reconcile")
_TABLES = (*_PARSED_LATER, "kinds", "routes")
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


def load(celery: Mapping[str, Any] | None = None) -> Settings:
    """The settings in force. `celery` is the configuration of the app that hosts Onebeat."""
    given = {**((celery or {}).get("onebeat") or {}), **read(), **_overrides()}
    table = _read(up_path()) | given if up_path().exists() else given
    if celery is not None:
        table = _stand_ins(celery, table) | table
    if not table and not path().exists():
        raise SettingsError(
            f"there is no {path()}: write one with `onebeat init`, name one in ONEBEAT_CONFIG, or "
            "set ONEBEAT_REDIS_URL and ONEBEAT_DATABASE_URL"
        )
    now = {key: value for key, value in table.items() if key not in _PARSED_LATER}
    table |= expand(now | {"app_database_url": None}, "") | _app_database(table)
    try:
        settings = validate(Settings, table, "")
    except SettingsError as error:
        if not table.keys() & {"redis_url", "database_url"}:
            raise SettingsError(f"{error} (`onebeat up` supplies both while it runs)") from None
        raise
    urls = {name: getattr(settings, name) for name in ("database_url", "app_database_url")}
    return settings.model_copy(update={name: _database(url) for name, url in urls.items() if url})


def _app_database(table: Mapping[str, Any]) -> dict[str, Any]:
    """With a variable that is not set it stays as written: only checks and reconcile need it."""
    url = table.get("app_database_url")
    with contextlib.suppress(SettingsError):
        url = expand(url, "")
    return {"app_database_url": url}


def _overrides() -> dict[str, Any]:
    names = {key: f"ONEBEAT_{key.upper()}" for key in Settings.model_fields if key not in _TABLES}
    return {key: os.environ[name] for key, name in names.items() if os.environ.get(name)}


def _stand_ins(celery: Mapping[str, Any], table: Mapping[str, Any]) -> dict[str, Any]:
    """What an app's own settings say about the keys that `table` leaves out."""
    found: dict[str, Any] = {}
    options = celery.get("broker_transport_options") or {}
    for url in (celery.get("result_backend"), celery.get("broker_url")):
        url = ";".join(url) if isinstance(url, list) else url
        if isinstance(url, str) and url.partition("://")[0] in REDIS_SCHEMES:
            found["redis_url"] = url
    found["sentinel_master"] = options.get("master_name")
    found["sentinel_password"] = (options.get("sentinel_kwargs") or {}).get("password")
    # Jobs stay safe on a ledger per machine, since Redis decides. Alerts would not.
    if "database_url" not in table and not table.get("channels"):
        found["database_url"] = "sqlite:///.onebeat/ledger.db"
        log.warning("No database_url is set, so the ledger is .onebeat/ledger.db on this machine")
    return found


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
