"""The status page and each alert's own page."""

import contextlib
from datetime import UTC, datetime

import flask
from flask import abort, request

from onebeat import runtime
from onebeat.durations import spell
from onebeat.errors import Unavailable
from onebeat.jobs import report
from onebeat_ops import answers
from onebeat_ops.answers import Accepted, Status
from onebeat_ops.web import lanes

_LISTED = 30
_EARLIER = 5
_TONES = {
    "good": ("ok", "succeeded", "delivered", "digested", "resolved"),
    "busy": ("queued", "running", "retrying", "accepted"),
    "warn": ("pending", "attempt failed", "in doubt", "unknown", "expired", "firing"),
    "bad": ("failed", "failing", "stuck", "crashed", "timed out", "overdue"),
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words}

routes = flask.Blueprint("pages", __name__, static_folder="static", static_url_path="/static")


@routes.get("/")
def status() -> str:
    """Shows what it can: this page is most wanted when a store is down."""
    known = answers.status(runtime.current(), _LISTED)
    timelines, earlier = {}, []
    with contextlib.suppress(Unavailable):
        timelines, earlier = _timelines(known), _earlier(known)
    return flask.render_template(
        "status.html",
        status=known,
        now=known.at,
        timelines=timelines,
        earlier=earlier,
        listed=_LISTED,
    )


@routes.get("/alert")
def alert() -> str:
    current = runtime.current()
    story = answers.timeline(current, request.args.get("key", ""))
    if story is None:
        abort(404, "The ledger has no such alert. It may have been pruned.")
    return flask.render_template("alert.html", story=story, now=current.redis.now())


def _timelines(known: Status) -> dict[str, lanes.Lanes]:
    jobs = known.jobs or []
    runs = runtime.current().ledger.read(
        lambda db: {job.name: report.runs(db, job.name, 2 * lanes.WINDOWS) for job in jobs}
    )
    return {job.name: lanes.lay_out(runs[job.name], job.next_due, known.at) for job in jobs}


def _earlier(known: Status) -> list[Accepted]:
    """The latest alerts that have stopped firing, if there is room for them."""
    firing = {one.key for one in known.firing.alerts} if known.firing else set()
    if len(firing) >= 2 * _EARLIER:
        return []
    latest: dict[str, Accepted] = {}
    for one in answers.history(runtime.current(), limit=_LISTED):
        if one.key not in firing:
            latest.setdefault(one.key, one)
    return list(latest.values())[: min(_EARLIER, 2 * _EARLIER - len(firing))]


@routes.app_template_filter()
def tone(word: str) -> str:
    return _TONE_OF.get(word, "quiet")


@routes.app_template_filter()
def clock(seconds: float, form: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime(form)


@routes.app_template_filter()
def roughly(seconds: float) -> str:
    """To the second within a minute, and to the minute after, so that a wall does not flicker."""
    return spell(max(round(seconds), 0) if seconds < 60 else round(seconds / 60) * 60)


routes.add_app_template_filter(spell)
