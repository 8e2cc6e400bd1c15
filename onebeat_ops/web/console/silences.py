"""The list of silences, and the form that shows what a new one would hold before it is made."""

import hashlib
import re
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from urllib.parse import urlencode

import flask
from flask import request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.datastructures import MultiDict

from alerts import text
from alerts.silences import Matcher
from alerts.store import silences as stored
from onebeat import durations, runtime
from onebeat.errors import Unavailable
from onebeat_ops import actions, answers
from onebeat_ops.actions import Refused
from onebeat_ops.answers import Page
from onebeat_ops.web.console import acting
from onebeat_ops.web.console.display import PAGE, argument, zone

_FIELDS = ("target", "kind", "subject", "severity", "labels", "p0", "starts", "for", "reason")
_LABEL = re.compile(r"([^=!~]+)(=~|!~|!=|=)(.*)")

routes = flask.Blueprint("silences", __name__)


@routes.get("/silences")
def many() -> str:
    current, has_ended = runtime.current(), argument("state") == "ended"
    now, words = current.redis.fresh_now(), argument("q").lower().split()
    known = current.ledger.read(lambda db: stored.ending_after(db, 0 if has_ended else now))
    found = [
        each
        for each in sorted(known, key=lambda each: (abs(each.ends_at - now), each.id))
        if (each.ends_at <= now) == has_ended
        for said in [f"{each.id} {each.reason} {each.author} {actions.conditions(each)}".lower()]
        if all(word in said for word in words)
    ]
    start = max(request.args.get("after", 0, type=int), 0)
    page = Page(found[start : start + PAGE], str(start + PAGE) if found[start + PAGE :] else None)
    return flask.render_template("silences.html", page=page, has_ended=has_ended, now=now)


@routes.get("/silences/new")
def form() -> ResponseReturnValue:
    """What was typed is in the address, so it outlasts a refusal, an outage and a login."""
    return _form(request.args)


@routes.post("/silences/new")
def submit() -> ResponseReturnValue:
    """Makes the silences, but only if their conditions are those that were previewed."""
    typed = request.form
    kept = [(name, value) for name, value in typed.items(multi=True) if name in _FIELDS and value]
    try:
        if typed.get("make") and typed.get("previewed") == _digest(each := _conditions(typed)):
            starts_at, ends_at = _span(typed)
            reason = typed.get("reason", "")
            if not reason.strip():
                raise Refused("a silence needs a reason")
            make = partial(actions.silence, reason=reason, ends_at=ends_at, starts_at=starts_at)
            steps = [partial(make, matchers=matchers) for matchers in each]
            return acting.perform(steps, url_for(".many"), refused=partial(_form, typed))
    except (Refused, Unavailable) as error:
        return _form(typed, str(error))
    return flask.redirect(f"{url_for('.form')}?{urlencode([*kept, ('preview', 1)])}", 303)


def _form(typed: MultiDict[str, str], fault: str = "") -> ResponseReturnValue:
    each: list[list[Matcher]] = []
    preview = None
    try:
        if typed.get("preview") or any(typed.get(name) for name in _FIELDS):
            each = _conditions(typed)
            preview = actions.preview(*each)
            _span(typed)
    except (Refused, Unavailable) as error:
        fault = fault or str(error)
    page = flask.render_template(
        "silence.html",
        typed=typed,
        each=each,
        preview=preview,
        previewed=_digest(each) if preview else "",
        fault=fault,
        most=PAGE,
    )
    return page, 422 if fault else 200


def _conditions(typed: MultiDict[str, str]) -> list[list[Matcher]]:
    """Those of one silence, or of one for each incident that was chosen."""
    if targets := typed.getlist("target"):
        return _of_incidents(targets[: acting.MOST_SELECTED], bool(typed.get("p0")))
    named = {name: typed.get(name, "").strip() for name in ("kind", "subject", "severity")}
    matchers = [actions.matcher(name, value) for name, value in named.items() if value]
    for line in filter(None, map(str.strip, typed.get("labels", "").splitlines())):
        if not (parts := _LABEL.fullmatch(line)):
            raise Refused(f"{line!r:.60} is not a condition such as team=storage")
        name, sign, value = parts[1].strip(), parts[2], parts[3].strip()
        value = value[1:-1] if len(value) > 1 and value[0] == value[-1] == '"' else value
        matchers.append(Matcher(name, value, regex="~" in sign, equal="!" not in sign))
    if not matchers:
        raise Refused("name what to silence: a kind, a subject, a severity or a label")
    return [matchers]


def _of_incidents(ids: Sequence[str], with_p0: bool) -> list[list[Matcher]]:
    found = answers.incidents.read(runtime.current(), [text.fit(each, 1000) for each in ids])
    if not found:
        raise Refused("the ledger no longer has these incidents")
    each: list[list[Matcher]] = []
    for incident in found:
        matchers = [Matcher("kind", incident.kind), Matcher("subject", incident.subject)]
        matchers += [Matcher("severity", "P0")] * (with_p0 and incident.severity == "P0")
        each += [matchers] * (matchers not in each)
    return each


def _span(typed: MultiDict[str, str]) -> tuple[float, float]:
    start = now = runtime.current().redis.fresh_now()
    try:
        if starts := typed.get("starts", "").strip():
            when = datetime.fromisoformat(starts)
            start = max(when.replace(tzinfo=when.tzinfo or zone()).timestamp(), now)
    except (ValueError, OverflowError):
        raise Refused(f'{starts!r:.60} is not a time such as "2027-01-02 18:00"') from None
    try:
        return start, start + durations.seconds(typed.get("for") or "2h")
    except ValueError as error:
        raise Refused(str(error)) from None


def _digest(each: Sequence[Sequence[Matcher]]) -> str:
    return hashlib.sha256(repr(each).encode()).hexdigest()
