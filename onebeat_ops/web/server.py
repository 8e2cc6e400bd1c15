"""The HTTP server: its parts, and the rules that hold for every request."""

import contextlib
import logging

import flask
from werkzeug.exceptions import HTTPException, ServiceUnavailable

from alerts.outbox import Outbox
from alerts.pipeline import Pipeline
from onebeat import runtime
from onebeat.errors import Unavailable
from onebeat_ops.web import access, alertmanager, console, listening, metrics
from onebeat_ops.web.gateway import Gateway

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def run(host: str, port: int) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    app = create_app()
    listening.serve(Gateway(runtime.current(), app), host, port)


def create_app() -> flask.Flask:
    """Raises SettingsError now for what would fail the first alert later."""
    current = runtime.current()
    app = flask.Flask(__package__, static_folder=None)
    current.settings.require_redis()
    console.install(app, current.settings.require_token())
    current.part(Pipeline)
    current.part(Outbox)
    with contextlib.suppress(Unavailable):
        current.ledger.migrate()
    for part in (metrics.routes, alertmanager.routes):
        app.register_blueprint(part)
    for path in ("/healthz", "/-/healthy", "/-/ready"):
        app.add_url_rule(path, "healthz", _healthz)
    app.after_request(_with_headers)
    app.register_error_handler(HTTPException, _refusal)
    app.register_error_handler(Unavailable, lambda error: _refusal(ServiceUnavailable(str(error))))
    return app


def _healthz() -> flask.Response:
    """Asks no store. Alerts go out while they are down, so that is no reason to stop traffic."""
    return flask.Response("ok\n", mimetype="text/plain")


def _with_headers(response: flask.Response) -> flask.Response:
    response.headers.extend(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _refusal(error: HTTPException) -> flask.Response:
    """A page for a browser. For a program, a JSON string, as Alertmanager answers."""
    if access.wants_a_page():
        response = flask.make_response(flask.render_template("refusal.html", error=error))
    else:
        response = flask.jsonify(error.description)
    response.status_code = error.code or 500
    response.headers.extend(pair for pair in error.get_headers() if pair[0] != "Content-Type")
    return response
