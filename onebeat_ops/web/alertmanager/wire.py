"""How the API spells times, labels and mistakes."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Strict, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel

UNNAMED = "unnamed"
"""The kind of a posted alert that has no alertname."""

_NEVER = datetime(9999, 1, 1, tzinfo=UTC)
_LONGEST_TIME = 64
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_PLAIN = r'[^\s,="\\]+'
_LABEL = re.compile(rf"(?<![^,])({_QUOTED}|{_PLAIN})=({_QUOTED}|{_PLAIN})(?:,|$)")
_is_plain = re.compile(_PLAIN).fullmatch


def _if_set(moment: datetime | None) -> datetime | None:
    """Go writes an unset time as year 1."""
    if moment is None or moment.year <= 1970:
        return None
    if moment.year == 9999:  # Alertmanager's "never". In some zones it is past Python's last day.
        return _NEVER
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime | None, Strict(False), AfterValidator(_if_set)]
_moment = TypeAdapter[Moment](Moment).validate_python


class Body(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, coerce_numbers_to_str=True)


@lru_cache(maxsize=2**14)
def seconds_of(field: str, posted: str | float) -> float | None:
    """Raises ValueError, which names `field`, for what is not a time."""
    if len(str(posted)) > _LONGEST_TIME:
        raise ValueError(f"{field}: is too long to be a time")
    try:
        moment = _moment(posted)
    except ValidationError as error:
        raise ValueError(f"{field}: {cause(error)}") from None
    return moment.timestamp() if moment else None


def timestamp(seconds: float) -> str:
    moment = datetime.fromtimestamp(min(seconds, _NEVER.timestamp()), UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def cause(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors(include_input=False)[0]
    place = ".".join(map(str, first["loc"]))
    return f"{place:.200}: {first['msg']}".removeprefix(": ")


def subject_of(labels: Mapping[str, str]) -> str:
    """Labels as text that is easy to type, and differs whenever they do."""
    return ",".join(f"{_quote(name)}={_quote(value)}" for name, value in sorted(labels.items()))


def labels_of(subject: str) -> dict[str, str]:
    """The reverse of `subject_of`, or nothing for a subject that it did not make."""
    try:
        labels = {_unquote(name): _unquote(value) for name, value in _LABEL.findall(subject)}
    except ValueError:
        return {}
    return labels if subject_of(labels) == subject else {}


def _quote(text: str) -> str:
    return text if _is_plain(text) else json.dumps(text, ensure_ascii=False)


def _unquote(text: str) -> str:
    return str(json.loads(text)) if text.startswith('"') else text
