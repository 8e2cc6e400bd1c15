"""An alert, and the one function that gives it a key and a window."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Literal, NamedTuple

from onebeat import durations, severities
from onebeat.severities import LEVELS

if TYPE_CHECKING:
    from onebeat.settings import Settings

P0 = LEVELS["P0"]
LONGEST_KIND = 200
MOST_LABELS = 100
_LONGEST_PLAIN_SUBJECT = 200
_ORDINARY = (LEVELS["P2"], 15 * 60.0)
_BUILT_IN_KINDS = {"low_credits": (LEVELS["P2"], 24 * 3600.0)}

Status = Literal["accepted", "duplicate", "silenced", "failed"]
Reason = Literal[
    "first", "p0", "redis_down", "ledger_down", "reopened", "resolve", "acknowledged", "route"
]


class Alert(NamedTuple):
    kind: str
    subject: object = None
    title: str = ""
    body: str = ""
    severity: str | None = None
    window: float | str | timedelta | None = None
    labels: Mapping[str, object] | None = None
    id: str | None = None
    """Names one event. An alert whose id was accepted before is a duplicate, even a P0."""


class Labels(dict[str, str]):
    """An alert's own copy of its labels, as text. One that is raised again is not copied again."""

    def __init__(self, given: Mapping[str, object]) -> None:
        if not isinstance(given, Mapping):
            raise TypeError(f"labels must be a mapping, not {type(given).__name__}")
        for name, value in islice(given.items(), MOST_LABELS):
            self[_text(name)] = _text(value)


class Outcome(NamedTuple):
    status: Status
    id: str | None = None
    """The id of this alert, or of the one that it repeats, or of the silence that held it."""
    reason: str = ""


@dataclass(eq=False, slots=True)
class Raised:
    """An alert with its key, level and window. `times` counts its repeats within one batch."""

    alert: Alert
    key: str
    level: int
    window: float
    times: int = 1


def identify(alert: Alert, kinds: Mapping[str, tuple[int, float]]) -> Raised:
    """`kinds` gives each kind's usual level and window. Raises for an alert that cannot be sent."""
    kind, subject, title, body, severity, window, labels, event = alert
    key = key_of(kind, subject, title)
    level, length = kinds.get(kind, _ORDINARY)
    if severity is not None:
        level = LEVELS[severities.read(severity)]
    if window is not None:
        length = _length(window) if isinstance(window, str) else durations.seconds(window)
    if event is not None and not _is_a_name(event):
        raise ValueError(f"an id must be 1 to {LONGEST_KIND} printable characters")
    has_raw_labels = labels is not None and type(labels) is not Labels
    if has_raw_labels or type(title) is not str or type(body) is not str:
        # `str()` runs the caller's code. If that raises, it must do so before the batch is formed.
        labels = None if labels is None else Labels(labels) or None
        alert = Alert(
            kind, subject, _text(title or ""), _text(body), severity, window, labels, event
        )
    return Raised(alert, key, level, length)


def kinds_in(settings: "Settings") -> dict[str, tuple[int, float]]:
    """The usual level and window of each kind that has its own."""
    kinds = dict(_BUILT_IN_KINDS)
    for name, kind in settings.kinds.items():
        level, window = kinds.get(name, _ORDINARY)
        kinds[name] = LEVELS[kind.severity] if kind.severity else level, kind.window or window
    return kinds


def usually(alert: Alert, settings: "Settings", severity: str, window: str | None = None) -> Alert:
    """One of Onebeat's own alerts, with this severity and window unless `[kinds]` gives others."""
    kind = settings.kinds.get(alert.kind)
    return alert._replace(
        severity=(kind and kind.severity) or severity, window=(kind and kind.window) or window
    )


def key_of(kind: str, subject: object = None, title: object = "") -> str:
    """What makes two alerts the same. The title counts only where there is no subject."""
    text = "" if subject is None else str(subject)
    mark, text = (":", text) if text else ("#", str(title or ""))
    if len(text) > _LONGEST_PLAIN_SUBJECT or not text.isprintable():
        mark = "~" if mark == ":" else "$"
        text = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
    return f"{_stem(kind)}{mark}{text}"


def key_range(kind: str, subjectless: bool = False) -> tuple[str, str]:
    """The bounds, first inclusive and last exclusive, of the keys of a kind."""
    stem = _stem(kind)
    return f"{stem}#", stem + ("%" if subjectless else "\x7f")


def kind_of(key: str) -> str:
    length, _, rest = key.partition(":")
    return rest[: int(length)]


@lru_cache(maxsize=1024)
def _stem(kind: str) -> str:
    if not _is_a_name(kind):
        raise ValueError(f"a kind must be 1 to {LONGEST_KIND} printable characters: {kind!r:.60}")
    # The length keeps ("a:b", "c") apart from ("a", "b:c").
    return f"{len(kind)}:" + kind


def _text(value: object) -> str:
    return "" if value is None else str(value)


def _is_a_name(text: object) -> bool:
    return isinstance(text, str) and 0 < len(text) <= LONGEST_KIND and text.isprintable()


_length = lru_cache(maxsize=256)(durations.seconds)
