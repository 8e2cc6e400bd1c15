"""What a posted alert means to Onebeat. Its labels alone identify it."""

import hashlib
import json
import math
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import urlsplit

import msgspec
from msgspec import Raw, Struct

from alerts import text
from alerts.alert import Alert, Labels, key_of
from alerts.incidents import CHECK, Source
from onebeat.settings.model import Kind
from onebeat.severities import LEVELS
from onebeat_ops.web.alertmanager.wire import UNNAMED, seconds_of, subject_of

# No word means P0, which passes silences and is never held back: that takes asking for.
USUAL_SEVERITIES = {"critical": "P1", "page": "P1", "error": "P1", "warning": "P2", "info": "P3"}
_REMEMBERED, _LARGEST_REMEMBERED = 2**14, 2**11


class _Posted(Struct, gc=False, rename="camel"):
    labels: Raw
    annotations: Raw = Raw(b"null")
    starts_at: str | float | None = None
    ends_at: str | float | None = None
    generator_url: str | None = msgspec.field(default=None, name="generatorURL")


class Event(Struct, gc=False):
    alert: Alert
    key: str
    source: Source | None = None
    """Set for a firing alert that has a time."""
    ended_at: float | None = None
    """Set for a resolve, which spares a firing that started after this."""


_items = msgspec.json.Decoder(list[Raw]).decode
_posted = msgspec.json.Decoder(_Posted).decode
_labels = msgspec.json.Decoder(dict[str, str | int | float]).decode
_annotations = msgspec.json.Decoder(dict[str, object] | None).decode


class Reader:
    def __init__(self, kinds: Mapping[str, Kind]) -> None:
        self._kinds = kinds
        # Nearly every post is a repeat, in the same bytes.
        self._recall = lru_cache(_REMEMBERED)(self._describe)

    def read(self, body: bytes, client: str, now: float) -> tuple[list[Event], list[str]]:
        """The events, and what is wrong with the other items. Raises ValueError for the whole."""
        events, mistakes = [], []
        for position, item in enumerate(_items_of(body)):
            try:
                events.append(self._event(item, client, now))
            except (ValueError, RecursionError) as error:
                mistakes.append(f"alert {position}: {error!s:.200}")
        return events, mistakes

    def _event(self, item: Raw, client: str, now: float) -> Event:
        posted = _posted(item)
        describe = self._recall if len(item) <= _LARGEST_REMEMBERED else self._describe
        words = bytes(posted.labels), bytes(posted.annotations), posted.generator_url
        alert, key, generator, family = describe(*words)
        starts_at = seconds_of("startsAt", posted.starts_at) if posted.starts_at else None
        ends_at = seconds_of("endsAt", posted.ends_at) if posted.ends_at else None
        if starts_at and ends_at and ends_at < starts_at:
            raise ValueError("endsAt is before startsAt")
        if ends_at and ends_at <= now:
            return Event(alert, key, None, ends_at if starts_at else math.inf)
        if starts_at or ends_at:
            return Event(alert, key, Source(generator or client, starts_at, ends_at, family))
        return Event(alert, key)

    def _describe(
        self, raw_labels: bytes, raw_annotations: bytes, url: str | None
    ) -> tuple[Alert, str, str, str | None]:
        """The alert, its key, the name of its generator, and its family."""
        try:
            labels = {
                name: str(value) for name, value in _labels(raw_labels).items() if value != ""
            }
        except msgspec.ValidationError:
            raise ValueError("labels: must be an object whose values are strings") from None
        try:
            annotations = _annotations(raw_annotations) or {}
        except msgspec.ValidationError:
            raise ValueError("annotations: must be an object") from None
        if not labels:
            raise ValueError("labels: at least one is needed, such as alertname")
        family = _family(labels) if "severity" in labels else None
        kind = labels.pop("alertname", UNNAMED)
        # With no subject the key would hold the title, and its numbers change.
        subject = subject_of(labels or {"alertname": kind})
        severity = _severity(labels.get("severity", ""), self._kinds.get(kind))
        alert = Alert(kind, subject, *_words(annotations, url), severity, None, Labels(labels))
        return alert, key_of(kind, subject), _generator(url), family


def _items_of(body: bytes) -> list[Raw]:
    try:
        try:
            body.decode()
            return _items(body)
        except (UnicodeDecodeError, msgspec.DecodeError):
            # A damaged alert beats a lost one, so mend bad UTF-8, lone surrogates and NaN.
            mended = json.loads(body.decode("utf-8-sig", errors="replace"), parse_constant=str)
            return _items(json.dumps(mended, ensure_ascii=False).encode(errors="replace"))
    except msgspec.ValidationError:
        example = '[{"labels": {"alertname": "DiskFull"}}]'
        raise ValueError(f"the body must be an array, such as {example}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the body is not JSON: {error}") from None


def _words(annotations: Mapping[str, object], url: str | None) -> tuple[str, str]:
    notes = {name: str(note) for name, note in annotations.items() if note}
    title = notes.pop("summary", "") or notes.pop("title", "")
    lines = [notes.pop("description", ""), notes.pop("message", "")]
    lines += [f"{name}: {note}" for name, note in sorted(notes.items())]
    return title, "\n".join(filter(None, [*lines, url]))


def _severity(label: str, kind: Kind | None) -> str | None:
    if label.upper() in LEVELS:
        return label
    return (kind and kind.severity) or USUAL_SEVERITIES.get(label.lower())


def _family(labels: Mapping[str, str]) -> str:
    others = sorted(pair for pair in labels.items() if pair[0] != "severity")
    return hashlib.sha256(msgspec.json.encode(others)).hexdigest()[:32]


def _generator(url: str | None) -> str:
    """The host and port, without any password. Empty if there is none."""
    try:
        host = text.fit(urlsplit(url or "").netloc.rpartition("@")[2], text.LABEL_NAME)
    except ValueError:
        return ""
    return f"{host}:80" if host == CHECK else host
