"""The query parameters that narrow a listing."""

import re
from collections.abc import Callable, Iterator

from flask import abort, request

from alerts import silences
from alerts.silences import Matcher

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_HEAD = rf'\s*+({_QUOTED}|[^\s=!~{{}},"]++)\s*+(=~|!~|!=|=)\s*+'
# Alone, a value without quotes may hold anything. Within braces, it ends at a comma.
_ALONE = re.compile(rf'{_HEAD}({_QUOTED}|(?!").*+)\s*+\Z', re.DOTALL)
_IN_BRACES = re.compile(rf'{_HEAD}({_QUOTED}|[^,"]*+)\s*+(?:,\s*+|\Z)', re.DOTALL)
# Only these are escapes, so that a regular expression keeps its backslashes.
_ESCAPES = re.compile(r'(?:\\x[0-9a-f]{2})++|\\u[0-9a-f]{4}|\\U[0-9a-f]{8}|\\["\\nt]')
_TRUE, _FALSE = ("true", "t", "1", "yes", "y", "on"), ("false", "f", "0", "no", "n", "off")


def matchers() -> list[Matcher]:
    """From each `filter`, such as `job=~"api|web"` or `{job="api", "zone name"!="eu"}`."""
    return [matcher for text in request.args.getlist("filter") for matcher in _parse(text.strip())]


def receiver() -> Callable[[str], object] | None:
    return _pattern(text) if (text := request.args.get("receiver")) else None


def wants(state: str) -> bool:
    """False after such as `?silenced=false`."""
    word = request.args.get(state, "").lower() or "true"
    if word not in _TRUE + _FALSE:
        abort(400, f"{state} must be true or false")
    return word in _TRUE


def _parse(text: str) -> Iterator[Matcher]:
    in_braces = text.startswith("{") and text.endswith("}")
    form, inner, position = *((_IN_BRACES, text[1:-1].strip()) if in_braces else (_ALONE, text)), 0
    while position < len(inner):
        if not (found := form.match(inner, position)):
            abort(400, f'{text!r:.100} is not a filter; write one such as job="api"')
        name, operator, value = map(_unquote, found.groups())
        if "~" in operator:
            _pattern(value)
        yield Matcher(name, value, regex="~" in operator, equal=operator[0] == "=")
        position = found.end()


def _unquote(text: str) -> str:
    def meaning(escapes: re.Match[str]) -> str:
        try:
            plain = escapes[0].encode().decode("unicode_escape")
            # Go writes a character as the bytes of its UTF-8.
            return plain.encode("latin-1" if escapes[0][1] == "x" else "utf-8").decode()
        except UnicodeError:
            return escapes[0]

    return _ESCAPES.sub(meaning, text[1:-1]) if text.startswith('"') else text.strip()


def _pattern(text: str) -> Callable[[str], object]:
    try:
        return silences.pattern(text)
    except ValueError as error:
        abort(400, str(error))
