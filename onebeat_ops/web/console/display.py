"""What every template may use: times in the reader's zone, tones, and addresses."""

import unicodedata
import uuid
from datetime import UTC, datetime, tzinfo
from functools import cache
from typing import Any
from urllib.parse import unquote, urlencode
from zoneinfo import ZoneInfo, available_timezones

import flask
from flask import request, url_for

from alerts import text
from onebeat import runtime
from onebeat.durations import spell
from onebeat_ops.answers.events import counted
from onebeat_ops.web import access

PAGE = 50
_TONES = {
    "good": ("ok", "succeeded", "delivered", "digested", "resolved", "recovered", "done"),
    "busy": ("queued", "running", "retrying", "accepted", "acknowledged", "grouped"),
    "warn": (
        *("pending", "waiting", "attempt failed", "in doubt", "unknown", "expired", "firing"),
        *("stale", "flapping", "dropped", "reminded", "escalated", "stopped"),
    ),
    "bad": ("failed", "failing", "stuck", "crashed", "timed out", "overdue"),
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words}


def install(app: flask.Flask) -> None:
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.filters.update(
        clock=clock, roughly=roughly, spell=spell, tone=tone, headline=headline, counted=counted
    )
    app.jinja_env.filters.update(number="{:,}".format, sentence=sentence)
    app.jinja_env.globals.update(here=access.here, varied=varied, story_url=story_url, zone=zone)
    app.context_processor(_context)


def argument(name: str, default: str = "") -> str:
    """From the query, as text that the ledger can take."""
    return text.fit(request.args.get(name, "").strip(), text.SUBJECT) or default


def zone() -> tzinfo:
    """The reader's, which the page's script keeps in a cookie."""
    name = unquote(request.cookies.get("onebeat_zone", ""))
    return ZoneInfo(name) if name in _zones() else UTC


def clock(seconds: float, form: str = "%Y-%m-%d %H:%M:%S %Z", where: str | None = None) -> str:
    return datetime.fromtimestamp(seconds, ZoneInfo(where) if where else zone()).strftime(form)


def roughly(seconds: float) -> str:
    """To the second within a minute, and to the minute after, so that a wall does not flicker."""
    return spell(max(round(seconds), 0) if seconds < 60 else round(seconds / 60) * 60)


def sentence(words: str) -> str:
    return words[:1].upper() + words[1:] + ("" if words.endswith((".", "?")) else ".")


def tone(word: str) -> str:
    return _TONE_OF.get(word, "quiet")


def headline(alert: Any) -> str:
    """Its title, unless that has nothing to see and so nothing to click."""
    if any(unicodedata.category(letter)[0] in "LNPS" for letter in alert.title):
        return str(alert.title)
    return f"{alert.kind} {alert.subject}".strip() or "(no title)"


def varied(**changes: object) -> str:
    """The address of this list with some arguments changed, at its first page unless they say."""
    kept = {name: value for name, value in request.args.items() if name not in ("after", "done")}
    query = urlencode({name: value for name, value in (kept | changes).items() if value})
    return access.here().partition("?")[0] + (query and f"?{query}")


def story_url(alert: Any) -> str:
    if incident_id := getattr(alert, "incident_id", None):
        return url_for("console.incidents.one", incident_id=incident_id)
    return url_for("console.incidents.of_key", key=alert.key)


def _context() -> dict[str, object]:
    # A form's token is new with each page, and is kept while that page refreshes itself.
    redis = runtime.current().redis
    return {"now": redis.now(), "token": uuid.uuid4().hex, "redis_is_down": not redis.up}


_zones = cache(available_timezones)
