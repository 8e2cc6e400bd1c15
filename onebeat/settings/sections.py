"""How any table of the settings is read: variables, validation and error messages."""

import difflib
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from onebeat import durations, severities
from onebeat.errors import SettingsError

T = TypeVar("T")
Duration = Annotated[float, BeforeValidator(durations.seconds)]
Severity = Annotated[Literal["P0", "P1", "P2", "P3"], BeforeValidator(severities.read)]
OneOrMore = Annotated[list[T], BeforeValidator(lambda v: v if isinstance(v, list | tuple) else [v])]

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_NEEDS_BRACES = "a variable needs braces, as in ${NAME}"

top_level_keys: set[str] = set()
"""Filled in by `model`, so that one which has slipped into a table can be explained."""


class Section(BaseModel):
    """A table of the settings. The package that uses a table declares and parses it."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        hide_input_in_errors=True,
    )

    def __repr_args__(self) -> list[tuple[str, Any]]:
        """Nothing: error trackers print the repr of local variables, and settings hold secrets."""
        return []


S = TypeVar("S", bound=Section)


def parse(model: type[S], table: Mapping[str, Any], place: str) -> S:
    """`table` as a `model`, with `${NAME}` filled in. `place` is its name, such as channels.ops."""
    return validate(model, expand(table, place), place)


def validate(model: type[S], table: Mapping[str, Any], place: str) -> S:
    try:
        return model.model_validate(table)
    except ValidationError as invalid:
        faults = [_explain(error, model, place) for error in invalid.errors()]
        raise SettingsError("; ".join(faults[:5])) from None


def expand(value: Any, place: str) -> Any:
    """`value` with each `${NAME}` in its strings read from the environment."""

    def variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise SettingsError(f"{place}: the environment variable {match[1]} is not set")
        return os.environ[match[1]]

    if isinstance(value, str):
        if value.startswith("$") and value[1:] in os.environ:  # $NAME, without its braces.
            raise SettingsError(f"{place}: {_NEEDS_BRACES}")
        return _VARIABLE.sub(variable, value)
    if isinstance(value, Mapping):
        return {key: expand(item, f"{place}.{key}".lstrip(".")) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [expand(item, place) for item in value]
    return value


def suggest(word: str, known: list[str]) -> str:
    """A "did you mean" to end a message with, or nothing."""
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f" (did you mean {close[0]}?)" if close else ""


def _explain(error: ErrorDetails, model: type[Section], place: str) -> str:
    path = ".".join(str(part) for part in (place, *error["loc"]) if part != "")
    if error["type"] == "extra_forbidden":
        known = list(model.model_fields) if len(error["loc"]) == 1 else []
        cause = "unknown key" + (suggest(str(error["loc"][-1]), known) or _misplaced(error))
    elif error["type"] == "missing":
        cause = "is required"
    elif error["type"] == "list_type" and isinstance(error["input"], dict):
        cause = f"needs double brackets, as in [[{path}]]"
    elif error["type"] in ("model_type", "dict_type"):
        cause = "must be a table"
    else:
        cause = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if isinstance(error["input"], str) and re.fullmatch(r"\$[A-Z_]+", error["input"]):
        cause += f"; {_NEEDS_BRACES}"
    return f"{path}: {cause}" if path else cause


def _misplaced(error: ErrorDetails) -> str:
    is_top_level = error["loc"][-1] in top_level_keys
    return " here; a top-level key goes above the first [table]" if is_top_level else ""
