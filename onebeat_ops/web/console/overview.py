"""The overview: how everything stands, on one screen."""

import contextlib

import flask

from onebeat import runtime
from onebeat.errors import Unavailable
from onebeat.jobs import report
from onebeat_ops import answers
from onebeat_ops.answers import Accepted, Status
from onebeat_ops.web.console import lanes

_LISTED = 12
_EARLIER = 5

routes = flask.Blueprint("overview", __name__)


@routes.get("/")
def page() -> str:
    """Shows what it can: this page is most wanted when a store is down."""
    known = answers.status(runtime.current(), _LISTED)
    timelines, earlier = {}, []
    with contextlib.suppress(Unavailable):
        timelines, earlier = _timelines(known), _earlier(known)
    return flask.render_template(
        "overview.html",
        status=known,
        now=known.at,
        timelines=timelines,
        earlier=earlier,
        listed=_LISTED,
    )


def _timelines(known: Status) -> dict[str, lanes.Lanes]:
    jobs = known.jobs or []
    runs = runtime.current().ledger.read(
        lambda db: {job.name: report.runs(db, job.name, 2 * lanes.WINDOWS) for job in jobs}
    )
    return {job.name: lanes.lay_out(runs[job.name], job.next_due, known.at) for job in jobs}


def _earlier(known: Status) -> list[Accepted]:
    """The latest incidents that have closed, if there is room for them."""
    room = min(_EARLIER, 2 * _EARLIER - known.firing.count.number) if known.firing else 0
    if room <= 0:
        return []
    return list(answers.search(runtime.current(), answers.Search("closed"), limit=room).rows)
