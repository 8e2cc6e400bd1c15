"""One Celery app for every scheduler. Its tasks note each publish, start and end.

Each version changes one thing: the entries' names, then the tasks' names, then the arguments.
"""

import os
import time
import uuid
from pathlib import Path

from celery import Celery, signals

from tests.faults import journal
from tests.faults.schedulers import plan

SYSTEM, VERSION = os.environ["SYSTEM"], int(Path(os.environ["VERSION_FILE"]).read_text())
_ENTRY, _TASK, _ARGUMENT = ((VERSION + n) // 3 for n in (2, 1, 0))
_WORK_SECONDS = 0.6

app = Celery("shop", broker=os.environ["BROKER"])
# What a killed worker had fetched would otherwise come back only after an hour.
app.conf.broker_transport_options = {"visibility_timeout": 5}
app.conf.worker_prefetch_multiplier = 1
app.conf.beat_max_loop_interval = 1
kinds = {"early": {}, "late": {"acks_late": True}, "failing": {}}

if SYSTEM == plan.ONEBEAT:
    import onebeat

    onebeat.install(app)
    app.conf.beat_scheduler = "onebeat:Scheduler"
    for kind in ("safe", "unsafe"):
        kinds[kind] = {"base": onebeat.WindowTask, "safe_to_repeat": kind == "safe"}
        # The checker expects a window to run at once, and not behind a backlog of plain runs.
        kinds[kind]["queue"] = "windows"
elif SYSTEM == plan.REDBEAT:
    app.conf.update(beat_scheduler="redbeat.RedBeatScheduler", redbeat_lock_timeout=5)


@signals.before_task_publish.connect
def note_publish(headers, body, **_):
    """The other schedulers name no due time, so a run of theirs goes by when it was published."""
    headers["published_at"] = now = time.time()
    journal.note(Path("published.journal"), uuid.uuid4().hex, body[0][0], headers["id"], now)


def work(task, job, _version):
    if SYSTEM == plan.ONEBEAT:
        window = onebeat.current_window()
        since, due = window.start.timestamp(), window.end.timestamp()
    else:
        since = due = task.request.published_at
    path, name = Path("jobs.journal"), uuid.uuid4().hex
    journal.note(path, name, task.request.id, job, since, due, os.environ["PROCESS"], time.time())
    time.sleep(_WORK_SECONDS)
    if job.startswith("failing") and due // int(job.partition("-")[2]) % 4 == 0:
        journal.note(Path("failures.journal"), name, job, due, time.time())
        raise RuntimeError("no luck")
    journal.note(path, name, time.time())


app.conf.beat_schedule = {}
for kind, options in kinds.items():
    for period in plan.PERIODS:
        job = f"{kind}-{period}"
        task = app.task(work, name=f"{job}.task{_TASK}", bind=True, **options)
        entry = {"task": task.name, "schedule": period, "args": [job, _ARGUMENT]}
        app.conf.beat_schedule[f"{job}.entry{_ENTRY}"] = entry
for name in ("stored.recurring", "stored.once"):
    app.task(work, name=name, bind=True)
