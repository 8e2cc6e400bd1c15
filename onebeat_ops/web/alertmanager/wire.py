"""How the API spells times, labels, filters and mistakes."""

import json
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Annotated

from flask import abort, request
from pydantic import AfterValidator, BaseModel, ConfigDict, Strict, ValidationError
from pydantic.alias_generators import to_camel

from alerts import silences
from alerts.silences import Matcher

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_PLAIN = r'[^\s,="\\]+'
_LABEL = re.compile(rf"(?<![^,])({_QUOTED}|{_PLAIN})=({_QUOTED}|{_PLAIN})(?:,|$)")
_FILTER = re.compile(r"([^\s=!]+)\s*(=~|!~|!=|=)\s*(.*)", re.DOTALL)
_is_plain = re.compile(_PLAIN).fullmatch


def _if_set(moment: datetime | None) -> datetime | None:
    """Go writes an unset time as year 1."""
    if moment is None or moment.year <= 1970:
        return None
    if moment.year == 9999:  # Its way to say never. In some zones that is past Python's last day.
        return datetime(9999, 1, 1, tzinfo=UTC)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime | None, Strict(False), AfterValidator(_if_set)]


class Body(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, coerce_numbers_to_str=True)


def timestamp(seconds: float) -> str:
    moment = datetime.fromtimestamp(seconds, UTC)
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


def filters() -> list[Matcher]:
    """The request's `filter` parameters, each such as `job=~"api|web"`."""
    matchers = []
    for text in request.args.getlist("filter"):
        if not (parts := _FILTER.fullmatch(text.strip())):
            abort(400, f'{text!r:.100} is not a filter; write one such as job="api"')
        name, operator, value = parts.groups()
        if len(value) > 1 and value[0] == value[-1] == '"':
            # Only these are escapes, so that a regular expression keeps its backslashes.
            value = re.sub(r'\\(["\\n])', lambda found: found[1].replace("n", "\n"), value[1:-1])
        if "~" in operator:
            pattern(value)
        matchers.append(Matcher(name, value, regex="~" in operator, equal=operator[0] == "="))
    return matchers


def pattern(text: str) -> Callable[[str], object]:
    try:
        return silences.pattern(text)
    except ValueError as error:
        abort(400, str(error))


def _quote(text: str) -> str:
    return text if _is_plain(text) else json.dumps(text, ensure_ascii=False)


def _unquote(text: str) -> str:
    return str(json.loads(text)) if text.startswith('"') else text
