"""The deliveries that have failed, that wait, or that are on hold."""

import flask
from flask import abort

from onebeat import runtime
from onebeat_ops import answers
from onebeat_ops.answers.backlog import STATES
from onebeat_ops.web.console.display import PAGE, argument

routes = flask.Blueprint("deliveries", __name__)


@routes.get("/deliveries")
def many() -> str:
    current, state = runtime.current(), argument("state", STATES[0])
    if state not in STATES:
        abort(400, f"the state must be one of {', '.join(STATES)}")
    try:
        channel, text, after = map(argument, ("channel", "q", "after"))
        page = answers.undelivered(current, state, channel, text, after, PAGE)
    except ValueError as error:
        abort(400, str(error))
    backlog, failed = answers.channels(current, 0)
    return flask.render_template(
        "deliveries.html",
        page=page,
        shown=state,
        states=STATES,
        channels=dict.fromkeys([*(each.channel for each in backlog), *failed.by_channel]),
        waiting={each.channel: each for each in backlog},
        failed=failed,
    )
