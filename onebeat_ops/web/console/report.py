"""The report on a span, and the record of who did what."""

import flask
from flask import abort, request

from onebeat import durations, runtime
from onebeat_ops import answers
from onebeat_ops.answers import Page
from onebeat_ops.web.console import charts
from onebeat_ops.web.console.display import PAGE, argument

_SPANS = ("1h", "24h", "7d", "30d")

routes = flask.Blueprint("report", __name__)


@routes.get("/report")
def page() -> str:
    current, span = runtime.current(), argument("since", "7d")
    try:
        since = current.redis.fresh_now() - durations.seconds(span)
    except ValueError as error:
        abort(400, str(error))
    found = answers.report(current, since, brief=True)
    return flask.render_template(
        "report.html",
        report=found,
        span=span,
        spans=[(each, each) for each in _SPANS],
        chart=charts.alerts_over_time(found),
        series=charts.MOST_SERIES,
        most=PAGE,
    )


@routes.get("/activity")
def activity() -> str:
    before = request.args.get("after", type=float)
    found = answers.activity(runtime.current(), PAGE + 1, text=argument("q"), before=before)
    later = repr(found[PAGE].at) if found[PAGE:] else None
    return flask.render_template("activity.html", page=Page(found[:PAGE], later))
