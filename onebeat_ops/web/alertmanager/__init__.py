"""Alertmanager's API v2: the part that Prometheus, amtool and Karma use.

These are its Flask routes. The gateway gives POST /alerts straight to `intake`.
"""

import time
from importlib.metadata import version

import flask
from flask import Response

from onebeat import runtime
from onebeat_ops.web.alertmanager import listing, routing, silencing
from onebeat_ops.web.alertmanager.wire import timestamp

# amtool compares this with its own version, and warns if they differ.
_SPEAKS = "0.25.0"
_STARTED_AT = time.time()

routes = flask.Blueprint("alertmanager", __name__, url_prefix="/api/v2")
routes.get("/alerts")(listing.get_alerts)
routes.get("/alerts/groups")(listing.get_groups)
routes.post("/silences")(silencing.post_silence)
routes.get("/silences")(silencing.get_silences)
routes.get("/silence/<uuid:silence_id>")(silencing.get_silence)
routes.delete("/silence/<uuid:silence_id>")(silencing.delete_silence)


@routes.get("/status")
def get_status() -> Response:
    build = dict.fromkeys(("branch", "buildDate", "buildUser", "goVersion"), "")
    return flask.jsonify(
        cluster={"status": "disabled", "peers": []},
        config={"original": routing.config(runtime.current().settings)},
        uptime=timestamp(_STARTED_AT),
        versionInfo=build | {"version": _SPEAKS, "revision": f"onebeat {version('onebeat')}"},
    )


@routes.get("/receivers")
def get_receivers() -> Response:
    return flask.jsonify([{"name": name} for name in runtime.current().settings.channels])
