"""What is wrong with a job, in the words of an alert."""

from datetime import UTC, datetime

from alerts.alert import Alert
from onebeat import runtime
from onebeat.jobs import report, rules, troubles
from onebeat.jobs.rules import Facts

KINDS = {
    rules.FAILED: "onebeat_job_failed",
    rules.CRASHED: "onebeat_job_crashed",
    rules.TIMED_OUT: "onebeat_job_timed_out",
    rules.IN_DOUBT: "onebeat_job_in_doubt",
    troubles.OVERDUE: "onebeat_job_overdue",
    troubles.STUCK: "onebeat_job_stuck",
}
_TITLES = {
    rules.FAILED: "Job {job} failed{times}",
    rules.CRASHED: "Job {job} crashed",
    rules.TIMED_OUT: "Job {job} ran past its time limit",
    rules.IN_DOUBT: "Job {job} may not have been enqueued",
    troubles.OVERDUE: "Job {job} is overdue",
    troubles.STUCK: "Job {job} is still running, long after its window",
}
_LATEST_RUNS = 20


def alert(trouble: str, facts: Facts) -> Alert:
    """May raise `Unavailable`."""
    times = f" {facts.failures} times in a row" if facts.failures > 1 else ""
    title = _TITLES[trouble].format(job=facts.name, times=times)
    if trouble == troubles.OVERDUE:
        body = "No worker has started it. Check its queue, the workers, Redis and the broker."
    elif trouble == troubles.STUCK:
        body = f"It started at {_spell(facts.started_at)}, and no later window can until it ends."
    else:
        body = f"{facts.error}\n{_sequel(facts)} `onebeat history --jobs` shows the job's runs."
    labels = {"job": facts.name, "task": facts.task}
    return Alert(KINDS[trouble], facts.name, title, body, labels=labels)


def _sequel(facts: Facts) -> str:
    if facts.mode == rules.SAFE:
        return "The window will be tried again."
    if facts.mode == rules.UNSAFE:  # Someone has to settle its span, and later runs may have begun.
        ledger = runtime.current().ledger
        for run in ledger.read(lambda db: report.runs(db, facts.name, _LATEST_RUNS)):
            if run.outcome == facts.incident:
                return f"{_spell(run.window_start)} to {_spell(run.window)} will not be repeated."
    return "The window will not be repeated."


def _spell(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M:%S} UTC"
