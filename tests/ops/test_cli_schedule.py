"""`onebeat schedule` and `onebeat import redbeat`, the latter against RedBeat itself."""

import json
import time

import pytest

from onebeat import runtime
from onebeat.jobs import stored

SHOP = """
import onebeat
from celery import Celery

app = Celery("shop", broker={url!r})
app.conf.update(timezone="Asia/Tokyo", redbeat_redis_url={url!r}, redbeat_key_prefix="rb:")
app.conf.beat_schedule = {{"static": {{"task": "bill", "schedule": 3600}}}}

@app.task(name="bill")
def bill(*args, **kwargs):
    pass
"""

SAVE = """
import json, sys
from datetime import UTC, datetime, timedelta
from celery.schedules import crontab, schedule
from redbeat import RedBeatScheduler, RedBeatSchedulerEntry
from redbeat.schedules import rrule
from shop import app

RedBeatScheduler(app)
last, due = datetime.fromtimestamp(float(sys.argv[1]), app.timezone), {}
for name, when, more in [
    ("hourly", schedule(3600), dict(args=[42, last], options={"queue": "money"})),
    ("missed", schedule(60), dict(kwargs={"token": "hunter2"})),
    ("friday-13", crontab(0, 9, day_of_week="fri", day_of_month=13), {}),
    ("daily", crontab(30, 9), {}),
    ("off", schedule(60), dict(enabled=False)),
    ("rule", rrule("DAILY"), {}),
    ("odd", schedule(60), dict(options={"task_id": "fixed"})),
]:
    entry = RedBeatSchedulerEntry(name, "bill", when, app=app, **more).save()
    entry.reschedule(last)
    left = RedBeatSchedulerEntry.from_key(entry.key, app).schedule.remaining_estimate(last)
    due[name] = (app.now() + left).timestamp()
print(json.dumps(due))
"""


def rows():
    found = runtime.current().ledger.read(lambda db: stored.where(db, limit=99))
    return {row.name: row for row in found}


def test_entries_are_added_listed_and_removed_and_their_arguments_never_shown(site):
    add = "schedule", "add", "report-42", "reports.send", "--args", '["hunter2"]'
    said = site.onebeat(*add, "--cron", "0 9 * * 1", "--timezone", "Asia/Tokyo").stdout
    assert "cron 0 9 * * 1 (Asia/Tokyo). It is next due at" in said and "00:00:00 UTC" in said
    site.onebeat("schedule", "add", "trial-42", "end_trial", "--at", "2040-02-01 09:00")
    said += (listing := site.onebeat("schedule", "list", "--limit", 1).stdout)
    assert "report-42" in listing and "stored" in listing and "--from 'trial-42'" in listing
    refusal = site.onebeat(*add, "--cron", "0 9 * *", check=False)
    assert refusal.returncode == 2 and "it needs five fields" in refusal.stderr
    assert "hunter2" not in said + refusal.stderr

    site.onebeat("schedule", "remove", "report-42")
    assert site.onebeat("schedule", "remove", "report-42", check=False).returncode == 2
    [left] = json.loads(site.onebeat("schedule", "list", "--json").stdout)["entries"]
    assert left["schedule"] == "once at 2040-02-01 09:00:00 UTC"


def test_redbeats_entries_keep_their_due_times_and_the_rest_are_named(any_site, redis_server):
    site = any_site.activate()
    site.write("shop.py", SHOP.format(url=redis_server.url))
    due = json.loads(site.python(SAVE, time.time() - 600).stdout)
    blind = site.onebeat("import", "redbeat", "--prefix", "rb:", check=False)
    assert "give -A or --timezone" in blind.stderr and not rows()

    done = site.onebeat("-A", "shop", "import", "redbeat", check=False)
    assert done.returncode == 1 and "Entries copied: 5." in done.stdout, done
    assert "Not copied: rule: its schedule is an rrule" in done.stdout
    assert "Not copied: odd: an entry has no option 'task_id'" in done.stdout
    del due["rule"], due["odd"]
    assert {name: row.next_due for name, row in rows().items()} == pytest.approx(due, abs=0.5)
    assert '"queue":"money"' in rows()["hourly"].call and '"datetime"' in rows()["hourly"].call
    listed = json.loads(site.onebeat("schedule", "list", "--json").stdout)["entries"]
    assert [each["name"] for each in listed if each["paused"]] == ["off"]

    # RedBeat ran on, so a second import owes nothing that it has sent meanwhile.
    due = json.loads(site.python(SAVE, time.time() + 86400).stdout)
    site.onebeat("import", "redbeat", "--prefix", "rb:", "--timezone", "asia/tokyo", check=False)
    assert rows()["daily"].next_due == pytest.approx(due["daily"], abs=0.5)
