"""Durations as people write them: 90, "90s", "1h30m", "2 minutes"."""

import re
from datetime import timedelta

LONGEST = 3660 * 86400.0

_UNITS = {
    name: length
    for length, names in {
        0.001: "ms millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w wk week weeks",
    }.items()
    for name in names.split()
}
_NUMBER = r"\d+(?:\.\d+)?|\.\d+"
_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)(?:\s*,)?(?:\s+and\b)?\s*")


def seconds(value: object) -> float:
    """The length of `value` in seconds. Raises ValueError unless it is a positive duration."""
    if isinstance(value, timedelta):
        length = value.total_seconds()
    elif isinstance(value, int | float) and not isinstance(value, bool):
        length = value
    else:
        length = _read(value)
    if not 0.001 <= length <= LONGEST:
        raise ValueError(f"a duration must be between 1 ms and 10 years, not {value!r}")
    return float(length)


def wait(value: object) -> float:
    """Like `seconds`, but it may be zero."""
    is_zero = re.fullmatch(r"0+(\.0*)? ?[a-z]*", str(value).strip().lower())
    return 0.0 if is_zero else seconds(value)


def _read(value: object) -> float:
    text = value.strip().lower() if isinstance(value, str) and len(value) <= 100 else ""
    if re.fullmatch(_NUMBER, text):
        return float(text)
    parts = _PART.findall(text)
    if not parts or _PART.sub("", text) or any(unit not in _UNITS for _, unit in parts):
        raise ValueError(
            f'{value!r:.60} is not a duration; write seconds, or text such as "90s" or "1h30m"'
        )
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def spell(length: float) -> str:
    """`length` seconds in its two largest units, such as "1h30m"."""
    if length < 10:
        return f"{round(length, 2):g}s"
    left = round(length)
    parts: list[str] = []
    for unit in "dhms":
        count, left = divmod(left, int(_UNITS[unit]))
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])
