"""The console: server-rendered pages over `answers`, with forms over `actions`."""

import flask

from onebeat_ops.web import access
from onebeat_ops.web.console import (
    acting,
    deliveries,
    display,
    incidents,
    jobs,
    overview,
    report,
    silences,
)

routes = flask.Blueprint(
    access.CONSOLE, __name__, static_folder="../static", static_url_path="/static"
)
for _part in (overview, incidents, jobs, deliveries, silences, report, acting):
    routes.register_blueprint(_part.routes)


def install(app: flask.Flask, token: str) -> None:
    """Add the pages to `app`, and put all of `app` behind the token."""
    access.guard(app, token)
    display.install(app)
    app.register_blueprint(routes)
