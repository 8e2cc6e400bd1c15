"""A user's own Celery project, whose tasks write down each time they start and end."""

import json
import textwrap

from onebeat import runtime
from onebeat.jobs import report, sightings
from tests.rig import wait_for

HEAD = """
import json, os, time
from datetime import timedelta
from celery import Celery
from celery.schedules import crontab, solar
import onebeat

true_time = time.time
time.time = lambda: true_time() + float(os.environ.get("CLOCK_AHEAD", 0))

app = Celery("shop", broker={broker!r})
app.conf.beat_scheduler = "onebeat:Scheduler"

def note(event, **more):
    try:
        window = onebeat.current_window()
        more |= dict(start=window.start.timestamp(), end=window.end.timestamp())
    except RuntimeError:
        pass
    line = dict(event=event, at=true_time(), pid=os.getpid(), **more)
    with open("notes.jsonl", "a") as notes:
        notes.write(json.dumps(line) + "\\n")
"""

# With this, an entry made by `once` is due when the first beat starts, and not again for years.
ONCE = """
    onebeat.install(app)
    from onebeat.jobs import entries
    DECADE = 3650 * 86400
    YEARS = entries.Interval(DECADE).words
    entries.Entry.starts_at_once = property(lambda self: self.schedule.words == YEARS)
    app.conf.beat_schedule = {}

    def once(task, name=None, args=(), **options):
        entry = {"task": f"tasks.{task}", "schedule": DECADE, "args": args, "options": options}
        app.conf.beat_schedule[name or task] = entry
"""


class Project:
    """The module is named `tasks`, as Onebeat's own is, and must win over it."""

    def __init__(self, site, broker: str, code: str) -> None:
        self.site = site
        site.write("tasks.py", HEAD.format(broker=broker) + textwrap.dedent(code))

    def notes(self, event: str) -> list[dict]:
        file = self.site.folder / "notes.jsonl"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [note for note in map(json.loads, lines) if note["event"] == event]

    def wait_for(self, event: str, count: int = 1, after: float = 0, timeout: float = 40):
        def enough():
            found = [note for note in self.notes(event) if note["at"] > after]
            return found if len(found) >= count else None

        return wait_for(enough, timeout, f"{count} of {event}")


def assert_tiled(notes: list[dict]) -> None:
    spans = sorted((note["start"], note["end"]) for note in notes)
    assert all(start < end for start, end in spans), spans
    assert [end for _, end in spans[:-1]] == [start for start, _ in spans[1:]], spans


def runs(job: str | None = None) -> list[report.RunStatus]:
    """The runs in the active site's ledger, oldest first."""
    return runtime.current().ledger.read(lambda db: report.runs(db, job, 100_000))[::-1]


def outcomes(job: str) -> list[str]:
    return [run.outcome for run in runs(job)]


def wait_for_a_claiming_worker(queue: str = "celery") -> None:
    ledger, now = runtime.current().ledger, runtime.current().redis.now
    wait_for(lambda: ledger.read(lambda db: sightings.recent(db, now())).has_claiming_worker(queue))


def statuses() -> dict[str, report.JobStatus]:
    current = runtime.current()
    found = current.ledger.read(lambda db: report.jobs(db, current.redis.now()))
    return {status.name: status for status in found}
