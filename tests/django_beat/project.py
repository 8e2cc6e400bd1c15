"""A Django project with django-celery-beat, in one file, which a site runs as `project`.

Its task notes each run in runs.jsonl. `python project.py` answers each line of Python with JSON.
"""

import json
import os
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dj_database_url
import django
from celery import Celery
from celery.schedules import crontab
from django.conf import settings

import onebeat

DATABASE = os.environ["PROJECT_DATABASE"].replace("+psycopg", "")
database = dj_database_url.parse(DATABASE)
if DATABASE.startswith("sqlite"):
    # As Django advises. Otherwise a save that has read first fails at once beside any other writer.
    database["OPTIONS"] = {"transaction_mode": "IMMEDIATE", "timeout": 20}
settings.configure(
    **{
        "SECRET_KEY": "only for tests",
        "ALLOWED_HOSTS": ["testserver"],
        "ROOT_URLCONF": __name__,
        "TIME_ZONE": "America/New_York",
        "DATABASES": {"default": database},
        "INSTALLED_APPS": [
            *(f"django.contrib.{app}" for app in ("admin", "auth", "contenttypes", "sessions")),
            "django.contrib.messages",
            "django_celery_beat",
        ],
        "MIDDLEWARE": [
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
            "django.contrib.messages.middleware.MessageMiddleware",
        ],
        **json.loads(os.environ.get("PROJECT_SETTINGS", "{}")),
    }
)
django.setup()

from django.contrib import admin  # noqa: E402
from django.urls import path  # noqa: E402

urlpatterns = [path("admin/", admin.site.urls)]

app = Celery("project", broker=os.environ["PROJECT_BROKER"])
app.conf.beat_scheduler = os.environ.get("PROJECT_SCHEDULER", "onebeat:Scheduler")
app.conf.beat_max_loop_interval = 0.5
app.conf.beat_schedule = eval(os.environ.get("PROJECT_SCHEDULE", "{}"), {"crontab": crontab})
if "ONEBEAT_CONFIG" in os.environ:
    onebeat.install(app)


@app.task(name="note", bind=True)
def note(self, label, **kwargs):
    request = self.request
    run = {"label": label, "at": time.time(), "kwargs": kwargs, "expires": request.expires}
    run |= {"headers": request.headers, **request.delivery_info}
    with Path("runs.jsonl").open("a") as runs:
        runs.write(json.dumps(run, default=str) + "\n")


def at(seconds):
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment if settings.USE_TZ else moment.replace(tzinfo=None)


def serve():
    from django.contrib.auth.models import User
    from django.core.management import call_command
    from django.test import Client
    from django_celery_beat import models

    call_command("migrate", verbosity=0)
    tasks, browser = models.PeriodicTask.objects, Client()
    browser.force_login(User.objects.get_or_create(is_staff=True, is_superuser=True)[0])

    def add(name, every=None, cron=None, clocked=None, **fields):
        if every:
            interval = {"every": int(every * 1e6), "period": "microseconds"}
            if every >= 1:
                interval = {"every": every, "period": "seconds"}
            fields["interval"] = models.IntervalSchedule.objects.create(**interval)
        if cron:
            fields["crontab"] = models.CrontabSchedule.objects.create(**cron)
        if clocked:
            fields["clocked"] = models.ClockedSchedule.objects.create(clocked_time=at(clocked))
            fields["one_off"] = True
        tasks.create(**{"name": name, "task": "note", "args": json.dumps([name]), **fields})

    def save(name, **fields):
        row = tasks.get(name=name)
        for field, value in fields.items():
            setattr(row, field, value)
        row.save()

    def act(action, *names):
        chosen = list(tasks.filter(name__in=names).values_list("pk", flat=True))
        form = {"action": action, "_selected_action": chosen, "post": "yes"}
        assert browser.post("/admin/django_celery_beat/periodictask/", form).status_code == 302

    def row(name):
        found = tasks.values("enabled", "last_run_at", "total_run_count").get(name=name)
        if ran_at := found["last_run_at"]:
            found["last_run_at"] = ran_at.replace(tzinfo=ran_at.tzinfo or UTC).timestamp()
        return found

    names = {**vars(models), **locals(), "at": at, "timedelta": timedelta, "django": django}
    for line in sys.stdin:
        print(json.dumps(eval(line, names), default=str), flush=True)


if __name__ == "__main__":
    serve()
