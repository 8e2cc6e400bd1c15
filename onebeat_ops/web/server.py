"""The HTTP server: its parts, and the rules that hold for every request."""

import contextlib
import logging
import signal
import sys

import flask
from waitress.server import create_server
from werkzeug.exceptions import HTTPException, ServiceUnavailable

from alerts.outbox import Outbox
from alerts.pipeline import Pipeline
from onebeat import runtime
from onebeat.errors import SettingsError, Unavailable
from onebeat_ops.web import access, alertmanager, metrics, pages

LARGEST_REQUEST = 8 * 2**20
# While a store hangs, each request in flight waits out one deadline. Others must get past them.
_THREADS = 16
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
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # It warns of every burst.
    app = create_app()
    try:
        server = create_server(
            app,
            host=host,
            port=port,
            threads=_THREADS,
            max_request_body_size=LARGEST_REQUEST,
            connection_limit=500,
            asyncore_use_poll=True,
            ident="onebeat",
        )
    except (OSError, ValueError) as error:
        raise SettingsError(f"cannot listen on {host}, port {port}: {error}") from None
    # An orderly exit lets this process finish the deliveries that it has taken on.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    print(f"Serving on {host}, port {getattr(server, 'effective_port', port)}", flush=True)
    server.run()


def create_app() -> flask.Flask:
    """Raises SettingsError now for what would fail the first alert later."""
    current = runtime.current()
    app = flask.Flask(__package__, static_folder=None)
    current.settings.require_redis()
    access.guard(app, current.settings.require_token())
    current.part(Pipeline)
    current.part(Outbox)
    with contextlib.suppress(Unavailable):
        current.ledger.migrate()
    for part in (pages.routes, metrics.routes, alertmanager.routes):
        app.register_blueprint(part)
    app.add_url_rule("/healthz", "healthz", _healthz)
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
