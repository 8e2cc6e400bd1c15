"""The projects that `schedules` measures: each scheduler, with entries in its own store.

Each has `shop.py`, the app, and `store.py`, with the functions `fill`, `edit` and `burst`. Entry
`idle-N` is due daily, half a day or more from now, and `probe-N` each second.
"""

from typing import NamedTuple

PROBES = 20

_APP = """
import time
from celery import Celery, signals

app = Celery("shop", broker={broker!r})
app.conf.update(beat_scheduler={scheduler!r}, beat_max_loop_interval=1)
app.conf.update(redbeat_redis_url={broker!r}, redbeat_lock_timeout=300)

@app.task(name="bill")
def bill(account):
    pass

@signals.before_task_publish.connect
def stamp(headers, body, **_):
    headers["stamp"] = body[0][0], time.time()
"""

_ONEBEAT = """
import time
from datetime import UTC, datetime
import onebeat

def idle(i):
    hour = (time.gmtime().tm_hour + 12) % 24
    return onebeat.Entry(f"idle-{i}", "bill", cron=f"{i % 60} {hour} * * *", args=[i])

def fill(first, last, probes):
    for i in range(probes):
        apart = {"queue": "probe"}
        onebeat.schedule(f"probe-{i}", "bill", every=1, spread=1, args=[i], options=apart)
    began = time.time()
    print(onebeat.schedule_many(map(idle, range(first, last))) / (time.time() - began))

def edit(i):
    onebeat.schedule(f"idle-{i}", "bill", every="3650d", args=[time.time()])

def burst(count, _keep):
    now = datetime.now(UTC)
    due = (onebeat.Entry(f"idle-{i}", "bill", at=now, args=[i]) for i in range(count))
    onebeat.schedule_many(due)
"""

_REDBEAT = """
import time
from datetime import timedelta
from celery.schedules import schedule
from redbeat import RedBeatSchedulerEntry
from redbeat.schedulers import get_redis
from shop import app

def save(name, every, i, ago=0, **options):
    entry = RedBeatSchedulerEntry(name, "bill", schedule(every), [i], options=options, app=app)
    entry.save().reschedule(app.now() - timedelta(seconds=ago))
    return entry

def copy(model, numbers):
    redis = get_redis(app)
    fields, score, pipe = redis.hgetall(model.key), int(model.score), redis.pipeline(False)
    for i in numbers:
        own = fields["definition"].replace('"model"', f'"idle-{i}"')
        pipe.hset(f"redbeat:idle-{i}", mapping=fields | {"definition": own})
        pipe.zadd("redbeat::schedule", {f"redbeat:idle-{i}": score})
    pipe.execute(), model.delete()

def fill(first, last, probes):
    copy(save("model", 86400, 0), range(first, last))
    for i in range(probes):
        save(f"probe-{i}", 1, i, queue="probe")

def edit(i):
    RedBeatSchedulerEntry(f"idle-{i}", "bill", schedule(86400), [time.time()], app=app).save()

def burst(count, _keep):
    copy(save("model", 86400, 0, 86401), range(count))
    get_redis(app).delete("redbeat::lock")  # That of the beat that was killed.
"""

_DJANGO = """
import time
from datetime import timedelta
import django
django.setup()
from django.core.management import call_command
from django.db import connection
from django.utils.timezone import now
from django_celery_beat.models import IntervalSchedule, PeriodicTask, PeriodicTasks

def fill(first, last, probes):
    call_command("migrate", verbosity=0)
    day, second = (IntervalSchedule.objects.create(every=1, period=p) for p in ("days", "seconds"))
    half = now() - timedelta(hours=12)
    model = PeriodicTask.objects.create(name="model", task="bill", interval=day, args="[0]")
    PeriodicTask.objects.update(last_run_at=half)
    table = PeriodicTask._meta.db_table
    same = ", ".join(
        f'"{f.column}"' for f in PeriodicTask._meta.fields if f.column not in ("id", "name")
    )
    with connection.cursor() as db:
        db.execute(
            f"with recursive n(i) as (select {first} union all "
            f"select i + 1 from n where i + 1 < {last}) "
            f"insert into {table} (name, {same}) select 'idle-' || i, {same} from n, {table}"
        )
    model.delete()
    for i in range(probes):
        PeriodicTask.objects.create(
            name=f"probe-{i}", task="bill", interval=second, args=f"[{i}]", queue="probe"
        )

def edit(i):
    row = PeriodicTask.objects.get(name=f"idle-{i}")
    row.args = f"[{time.time()}]"
    row.save()

def burst(count, keep):
    rows = PeriodicTask.objects.filter(name__startswith="idle-")
    last = rows.order_by("id")[count - 1].id
    rows.filter(id__lte=last).update(last_run_at=now() - timedelta(days=1, seconds=1))
    if not keep:
        PeriodicTask.objects.filter(id__gt=last)._raw_delete("default")
    PeriodicTasks.update_changed()
"""

_SETTINGS = """
SECRET_KEY, USE_TZ, TIME_ZONE = "benchmark", True, "UTC"
INSTALLED_APPS = ["django_celery_beat"]
DATABASES = {{"default": {database!r}}}
"""


class Contender(NamedTuple):
    name: str
    scheduler: str
    store: str

    def files(self, broker: str, database: dict[str, object]) -> dict[str, str]:
        app = _APP.format(broker=broker, scheduler=self.scheduler)
        settings = _SETTINGS.format(database=database)
        return {"shop.py": app, "store.py": self.store, "settings.py": settings}

    @property
    def env(self) -> dict[str, str]:
        return {"DJANGO_SETTINGS_MODULE": "settings"} if self.store is _DJANGO else {}

    @property
    def is_onebeat(self) -> bool:
        return self.scheduler.startswith("onebeat")


ONEBEAT = Contender("Onebeat", "onebeat:Scheduler", _ONEBEAT)
ON_DJANGOS_TABLES = Contender("Onebeat", "onebeat:Scheduler", _DJANGO)
REDBEAT = Contender("RedBeat", "redbeat.RedBeatScheduler", _REDBEAT)
DJANGO = Contender("django-celery-beat", "django_celery_beat.schedulers:DatabaseScheduler", _DJANGO)
