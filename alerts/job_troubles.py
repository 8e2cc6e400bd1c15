"""What is wrong with a job, in the words of an alert."""

from datetime import UTC, datetime

from alerts.alert import Alert
from onebeat import runtime
from onebeat.jobs import model, report, troubles
from onebeat.jobs.rescue import Rescuer
from onebeat.jobs.troubles import Trouble

OVERDUE = model.OVERDUE
KINDS = {
    model.FAILED: "onebeat_job_failed",
    model.CRASHED: "onebeat_job_crashed",
    model.TIMED_OUT: "onebeat_job_timed_out",
    model.IN_DOUBT: "onebeat_job_in_doubt",
    model.OVERDUE: "onebeat_job_overdue",
    model.STUCK: "onebeat_job_stuck",
}
_TITLES = {
    model.FAILED: "Job {job} failed{times}",
    model.CRASHED: "Job {job} crashed",
    model.TIMED_OUT: "Job {job} ran past its time limit",
    model.IN_DOUBT: "Job {job} may not have run",
    model.OVERDUE: "Job {job} is overdue",
    model.STUCK: "Job {job} is still running, long after its window",
}
_LATEST_RUNS = 20


def find(current: runtime.Runtime) -> list[Trouble]:
    """The troubles that people should hear of. May raise `Unavailable`."""
    current.part(Rescuer).rescue_stale_runs()
    now = current.redis.fresh_now()
    found = current.ledger.read(lambda db: troubles.find(db, now))
    # A check that fails raises an alert of its own.
    checks = {f"checks.{name}" for name in current.settings.checks}
    return [each for each in found if not (each.kind == model.FAILED and each.job.name in checks)]


def alert(trouble: Trouble) -> Alert:
    """May raise `Unavailable`."""
    kind, job, cause, since = trouble
    times = f" {job.failures} times in a row" if job.failures > 1 else ""
    if kind == model.OVERDUE:
        body = f"Overdue since {_spell(since)}: {cause}."
    elif kind == model.STUCK:
        body = f"It started at {_spell(since)}, and {cause}."
    else:
        first = f"It has been failing since {_spell(since)}. " if times else ""
        body = f"{cause}\n{first}{_sequel(trouble)}`onebeat history --jobs` shows the job's runs."
    labels = {"job": job.shown, "task": job.task}
    title = _TITLES[kind].format(job=job.shown, times=times)
    return Alert(KINDS[kind], job.shown, title, body, labels=labels)


def _sequel(trouble: Trouble) -> str:
    job = trouble.job
    if job.mode == model.PLAIN:
        return ""
    if job.mode == model.SAFE:
        return "The window will be tried again. "
    # Someone has to settle its span, and later runs may have begun.
    for run in runtime.current().ledger.read(lambda db: report.runs(db, job.shown, _LATEST_RUNS)):
        if run.outcome == trouble.kind:
            return f"{_spell(run.window_start)} to {_spell(run.window)} will not be repeated. "
    return "The window will not be repeated. "


def _spell(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M:%S} UTC"
