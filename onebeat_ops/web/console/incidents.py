"""The list of incidents, and each one's own page."""

import flask
from flask import abort, request, url_for
from flask.typing import ResponseReturnValue

from onebeat import runtime
from onebeat_ops import answers
from onebeat_ops.answers.firing import STATES
from onebeat_ops.web.console.display import PAGE, argument

_MESSAGES, _MOST_MESSAGES = 10, 1000
_MISSING = "The ledger has no such incident. It may have been pruned, or be on its way there."

routes = flask.Blueprint("incidents", __name__)


@routes.get("/incidents")
def many() -> str:
    wanted = answers.Search(
        argument("state", "firing"),
        argument("severity").upper(),
        *map(argument, ("kind", "subject", "q")),
    )
    try:
        page = answers.search(runtime.current(), wanted, argument("after"), PAGE)
    except ValueError as error:
        abort(400, str(error))
    return flask.render_template("incidents.html", page=page, wanted=wanted, states=STATES)


@routes.get("/incidents/<path:incident_id>")
def one(incident_id: str) -> ResponseReturnValue:
    """The address that messages link to. The id of any of its alerts leads here too."""
    current = runtime.current()
    incident = answers.incident(current, incident_id)
    if not incident:
        key = answers.key_of_alert(current, incident_id) or abort(404, _MISSING)
        return flask.redirect(url_for(".of_key", key=key))
    if incident.incident_id != incident_id:
        return flask.redirect(url_for(".one", incident_id=incident.incident_id))
    return _page(answers.timeline_of(current, incident, _limit()))


@routes.get("/alert")
def of_key() -> str:
    """For an alert that has no incident: one that was silenced, or is older than incidents."""
    return _page(answers.timeline(runtime.current(), request.args.get("key", ""), _limit()))


def _page(story: answers.Timeline | None) -> str:
    if story is None:
        abort(404, _MISSING)
    more = min(10 * _limit(), _MOST_MESSAGES) if _limit() < _MOST_MESSAGES else None
    return flask.render_template("incident.html", story=story, more=more)


def _limit() -> int:
    return min(max(request.args.get("messages", _MESSAGES, type=int), 1), _MOST_MESSAGES)
