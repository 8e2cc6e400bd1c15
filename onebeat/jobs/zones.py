"""Time zones by name, including a machine's own zone when it has no IANA name."""

import io
import os
import struct
from functools import cache, lru_cache
from pathlib import Path
from zoneinfo import ZoneInfo, available_timezones

import tzlocal

_RULE = "TZ="
# RFC 8536: a version 2 header with no transitions, then one unnamed time type.
_EMPTY_BLOCK = b"TZif2" + bytes(15) + struct.pack(">6l", 0, 0, 0, 0, 1, 1) + bytes(7)


@lru_cache(maxsize=1024)
def named(name: str) -> ZoneInfo:
    """An IANA zone, or a POSIX rule as in `TZ=CST-8`. Raises ValueError for anything else."""
    try:
        if not name.startswith(_RULE):
            return ZoneInfo(name)
        # A zone file with no transitions is governed by the rule in its last line.
        rule = f"\n{name.removeprefix(_RULE)}\n".encode()
        return ZoneInfo.from_file(io.BytesIO(_EMPTY_BLOCK * 2 + rule))
    except (KeyError, ValueError, OSError):
        raise ValueError(
            f"{name!r:.60} is not a time zone; write one such as Europe/Madrid"
        ) from None


def in_any_case(typed: str) -> str:
    """The zone's name as IANA spells it, or `typed` if there is none."""
    return typed if typed == "UTC" else _by_lower_case().get(typed.lower(), typed)


@cache
def _by_lower_case() -> dict[str, str]:
    return {zone.lower(): zone for zone in available_timezones()}


def local_name() -> str:
    """A name for the zone that the C library, and so Celery's local time, follows."""
    typed = os.environ.get("TZ", "/etc/localtime").removeprefix(":") or "UTC"
    if not typed.startswith("/"):
        try:
            return named(typed).key
        except ValueError:
            return _RULE + typed
    if name := tzlocal.get_localzone_name():
        return name
    file = Path(typed)
    return _RULE + file.read_bytes().split(b"\n")[-2].decode() if file.exists() else "UTC"
