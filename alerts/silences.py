"""Silences: for a while, the alerts that match are held back and open no window."""

import re
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass
from functools import lru_cache

from alerts import text
from alerts.message import Message

_MOST_MATCHERS = 100


@dataclass(frozen=True)
class Matcher:
    """A condition on `kind` (or `alertname`), `subject`, `severity` or a label."""

    name: str
    value: str
    regex: bool = False
    equal: bool = True

    def __str__(self) -> str:
        operator = ("!=", "=", "!~", "=~")[2 * self.regex + self.equal]
        return f"{self.name}{operator}{self.value}"

    def matches(self, message: Message) -> bool:
        field = _OWN_FIELDS.get(self.name)
        known = (field and getattr(message, field), message.labels.get(self.name))
        values = [value for value in known if value is not None] or [""]
        if not self.regex:
            return (self.value in values) == self.equal
        try:
            return any(map(pattern(self.value), values)) == self.equal
        except ValueError:  # Stored with a syntax that RE2 lacks. It must hold nothing back.
            return False


_OWN_FIELDS = {"kind": "kind", "alertname": "kind", "subject": "subject", "severity": "severity"}
_NAMES_P0 = Matcher("severity", "P0")


@dataclass(frozen=True)
class Silence:
    id: str
    matchers: tuple[Matcher, ...]
    reason: str
    author: str
    starts_at: float
    ends_at: float

    def holds(self, message: Message) -> bool:
        for matcher in self.matchers:
            if not matcher.matches(message):
                return False
        return message.severity != "P0" or _NAMES_P0 in self.matchers


def holding(message: Message, silences: Iterable[Silence]) -> Silence | None:
    return next((silence for silence in silences if silence.holds(message)), None)


def new(
    matchers: Sequence[Matcher], reason: str, author: str, starts_at: float, ends_at: float
) -> Silence:
    """A silence to save. Raises ValueError for one that makes no sense."""
    if not 0 < len(matchers) <= _MOST_MATCHERS:
        raise ValueError(f"a silence needs 1 to {_MOST_MATCHERS} conditions")
    if not ends_at > starts_at:
        raise ValueError("a silence must end after it starts")
    if not reason.strip():
        raise ValueError("a silence needs a reason")
    reason, author = text.fit(reason, text.TITLE), text.fit(author, text.LABEL_NAME)
    return Silence(
        str(uuid.uuid4()), tuple(map(_tidy, matchers)), reason, author, starts_at, ends_at
    )


@lru_cache(maxsize=4096)
def pattern(source: str) -> Callable[[str], object]:
    """A test of a whole text, in linear time. Raises ValueError unless `source` is RE2 syntax."""
    import re2  # Slow to load, and most processes never meet a pattern.

    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    try:
        fullmatch: Callable[[str], object] = re2.compile(source, options).fullmatch
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(f"{source!r:.100} is not a regular expression: {cause:.100}") from None
    return fullmatch


def _tidy(matcher: Matcher) -> Matcher:
    name, value, regex, equal = astuple(matcher)
    if not name or max(len(name), len(value)) > text.LABEL_VALUE:
        raise ValueError(f"a condition needs a name, and at most {text.LABEL_VALUE} characters")
    if regex:
        pattern(value)
    elif name == "severity" and re.fullmatch("p[0-3]", value):
        value = value.upper()
    return Matcher(name, value, regex, equal)
