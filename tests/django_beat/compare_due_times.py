"""Saves random rows, and asks django-celery-beat about the moments around Onebeat's due times."""

from datetime import UTC, datetime
from unittest import mock
from zoneinfo import ZoneInfo

import celery.schedules
import django
from celery import Celery
from django.conf import settings
from django.db import connection
from hypothesis import HealthCheck, Phase, assume, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "app.db"}},
    INSTALLED_APPS=["django_celery_beat"],
    TIME_ZONE="Europe/Madrid",
)
django.setup()

from django_celery_beat import models  # noqa: E402
from django_celery_beat.schedulers import ModelEntry  # noqa: E402

from onebeat.jobs.django_beat.rows import LastRun, timetable  # noqa: E402
from onebeat.jobs.django_beat.tables import Tables  # noqa: E402

DAY = 86400
ZONES = ["UTC", "Asia/Tokyo", "Asia/Kolkata", "America/New_York", "Australia/Lord_Howe"]
app = Celery(set_as_current=True)
moments = st.integers(1_800_000_000, 1_860_000_000)
intervals = st.builds(
    models.IntervalSchedule,
    every=st.integers(3, 400),
    period=st.sampled_from(["seconds", "minutes", "hours", "days"]),
)
crontabs = st.builds(
    models.CrontabSchedule,
    minute=st.sampled_from(["*", "0", "30", "*/7", "5,50", "10-20/3"]),
    hour=st.sampled_from(["*", "0", "9", "*/6", "8-17", "23"]),
    day_of_week=st.sampled_from(["*", "*", "0", "mon-fri", "sat,sun"]),
    day_of_month=st.sampled_from(["*", "*", "1", "13", "28-31"]),
    month_of_year=st.sampled_from(["*", "*", "2", "*/3"]),
    timezone=st.sampled_from(ZONES).map(ZoneInfo),
)
solars = st.builds(
    models.SolarSchedule,
    event=st.sampled_from([event for event, _ in models.SOLAR_SCHEDULES]),
    latitude=st.integers(-45, 45),
    longitude=st.integers(-179, 179),
)


def at(seconds):
    return seconds and datetime.fromtimestamp(seconds, UTC)


clocks = st.builds(models.ClockedSchedule, clocked_time=moments.map(at))


def theirs_is_due(now):
    class Clock(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.fromtimestamp(now, tz)

    entry = ModelEntry(models.PeriodicTask.objects.get(), app)
    with (
        mock.patch.object(ModelEntry, "_default_now", lambda _: at(now)),
        mock.patch.object(celery.schedules.BaseSchedule, "now", lambda it: Clock.now(it.tz)),
    ):
        return entry.is_due().is_due


@hypothesis_settings(
    max_examples=150,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(
    schedule=st.one_of(intervals, crontabs, solars, clocks),
    changed=moments,
    ran_after=st.none() | st.integers(0, 9 * DAY),
    starts_after=st.none() | st.integers(1, 20 * DAY),
)
def compare(schedule, changed, ran_after, starts_after):
    kind = type(schedule).__name__.removesuffix("Schedule").lower()
    models.PeriodicTask.objects.all().delete()
    models.SolarSchedule.objects.all().delete()
    schedule.save()
    start = starts_after and changed + starts_after
    task = models.PeriodicTask(name="row", task="any", one_off=kind == "clocked")
    setattr(task, kind, schedule)
    task.start_time, task.last_run_at = at(start), at(ran_after and changed + ran_after) or None
    task.save()
    rows = models.PeriodicTask.objects.all()
    rows.update(date_changed=at(changed))

    now = changed
    for _ in range(1 if task.one_off else 3):
        row = tables.rows(["row"])["row"]
        due = timetable(row, None, "UTC", now)[1]
        slack = 2 if kind == "solar" else 0.01  # ephem's answer varies with its starting point.
        since = max(row.last_run_at or changed, start or 0)
        if kind == "crontab":  # At a change of the clocks, Onebeat follows cron and not Celery.
            days = range(int(since) - DAY, int(due) + 2 * DAY, DAY)
            assume(len({at(day).astimezone(schedule.timezone).utcoffset() for day in days}) == 1)
        if kind == "crontab" and since == start:
            # Its scheduler sleeps until this time. Were it asked earlier, it would not wait.
            rows.update(start_time=at(start - 0.5))
            with mock.patch.object(
                celery.schedules.BaseSchedule,
                "now",
                lambda it: at(start - 0.5).astimezone(it.tz),  # noqa: B023
            ):
                assert abs(rows.get().due_start_time(schedule.timezone).timestamp() - due) < 1
            rows.update(start_time=at(start))
        elif due > changed:
            assert not theirs_is_due(due - slack), f"{schedule} is due before {at(due)}"
        assert theirs_is_due(due + slack), f"{schedule} is not due at {at(due)}"
        assert tables.write_back({"row": LastRun(row.id, due)}, due) == []
        if not task.one_off:
            assert not theirs_is_due(due + slack), f"{schedule} would be run again after {at(due)}"
        now, start = due, None


with connection.schema_editor() as editor:
    for model in django.apps.apps.get_models():
        editor.create_model(model)
connection.cursor().execute("PRAGMA synchronous = OFF")
tables = Tables()
compare()
