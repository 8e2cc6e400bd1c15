"""Onebeat's own app, with jobs that note each start and end."""

import os
import time
import uuid
from pathlib import Path

from celery import signals

import onebeat
from tasks import app
from tests.faults import journal, plan

_WORK_SECONDS = 0.2


def work(job):
    path, name, window = Path("jobs.journal"), uuid.uuid4().hex, onebeat.current_window()
    span = window.start.timestamp(), window.end.timestamp()
    journal.note(path, name, job, *span, os.environ["PROCESS"], time.time())
    time.sleep(_WORK_SECONDS)
    journal.note(path, name, time.time())


@app.task(name="safe", base=onebeat.WindowTask, safe_to_repeat=True)
def safe(period):
    work(f"safe-{period}")


@app.task(name="unsafe", base=onebeat.WindowTask, safe_to_repeat=False)
def unsafe(period):
    work(f"unsafe-{period}")


@signals.task_success.connect
def note_dispatch(sender, **_):
    """Once this task has succeeded, the broker no longer keeps its alert."""
    if sender.name == "alerts.dispatch" and (title := sender.request.kwargs.get("title")):
        journal.note(Path("dispatched.journal"), title, time.time())


app.conf.beat_schedule = {
    f"{task}-{period}": {"task": task, "schedule": period, "args": [period]}
    for task in ("safe", "unsafe")
    for period in plan.PERIODS
}
