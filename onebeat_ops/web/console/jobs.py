"""The list of jobs, each job's own page, and a reconcile pass that waits for approval."""

import flask
import sqlalchemy as sa
from flask import abort

from onebeat import runtime
from onebeat.errors import SettingsError, describe
from onebeat.jobs import report, stored
from onebeat.jobs.report import JobStatus
from onebeat_ops import answers
from onebeat_ops.answers import Page
from onebeat_ops.web.console import charts
from onebeat_ops.web.console.display import PAGE, argument
from reconcile import passes, records
from reconcile.errors import PassFailed

RECONCILE = "reconcile.run"
_SOURCES = {"listed": "beat_schedule", "stored": stored.STORED, "django": stored.DJANGO}
_RUNS, _MOST_RUNS = 50, 500
_MOST_TROUBLED = 500
_MOST_CHANGES = 2000

routes = flask.Blueprint("jobs", __name__)


@routes.get("/jobs")
def many() -> str:
    current, text, start = runtime.current(), argument("q"), argument("after")
    now, source = current.redis.fresh_now(), _SOURCES.get(argument("state"), "")

    def find(db: sa.Connection) -> tuple[Page[JobStatus], str]:
        if argument("state") == "trouble":
            return _troubled(db, now, text, start), start
        found, rest = report.search(db, now, text, start, PAGE, source)
        if (
            text and rest and not found and not start
        ):  # Among very many, try the names that begin so.
            begin_so, later = report.search(db, now, text, text, PAGE, source)
            if begin_so:
                return Page(begin_so, later, bool(later) and len(begin_so) < PAGE), text
        return Page(found, rest, bool(rest) and len(found) < PAGE), start

    page, begins_at = current.ledger.read(find)
    return flask.render_template("jobs.html", page=page, begins_at=begins_at, now=now)


@routes.get("/job")
def one() -> str:
    current, name = runtime.current(), argument("name")
    ledger, now = current.ledger, current.redis.fresh_now()
    job = ledger.read(lambda db: report.job(db, name, now))
    if not job:
        abort(404, "The ledger has no such job. It may have been removed.")
    limit = _MOST_RUNS if argument("runs") else _RUNS
    runs = ledger.read(lambda db: report.runs(db, name, limit))
    return flask.render_template(
        "job.html",
        job=job,
        now=now,
        runs=runs,
        has_more=len(runs) == _RUNS == limit,
        plot=charts.durations(runs),
        due_times=ledger.read(lambda db: report.next_due_times(db, name, now)),
        done=answers.activity(current, 5, target=job.name),
        stopped=len(ledger.read(records.stopped)) if job.name == RECONCILE else None,
    )


@routes.get("/reconcile")
def approval() -> str:
    """The sandboxes that an approval is for. With `diff`, also what a pass would do to each row."""
    stopped, diff, fault = runtime.current().ledger.read(records.stopped), None, None
    if argument("diff"):
        try:
            diff = passes.preview()
        except (PassFailed, SettingsError, TimeoutError) as error:
            fault = describe(error)
    return flask.render_template(
        "approval.html",
        stopped=stopped,
        digest=records.digest(stopped),
        diff=diff,
        fault=fault,
        most=_MOST_CHANGES,
    )


def _troubled(db: sa.Connection, now: float, text: str, start: str) -> Page[JobStatus]:
    words, some = text.lower().split(), report.jobs(db, now, _MOST_TROUBLED)
    troubled = [job for job in some if job.state not in report.WELL]
    found = [
        job
        for job in troubled
        if job.name >= start and all(word in f"{job.name} {job.task}".lower() for word in words)
    ]
    if found[PAGE:]:
        return Page(found[:PAGE], found[PAGE].name)
    return Page(found, is_cut=len(troubled) == _MOST_TROUBLED)
