"""A Django project that changes its scheduler setting and nothing else."""

import json
import time
from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

from tests.rig import SLACK, holds_for, wait_for, wait_until_ready

DAY = 86400
THEIRS = {"PROJECT_SCHEDULER": "django_celery_beat.schedulers:DatabaseScheduler"}


def start(project, *worker_args, beats=2, **env):
    project("1")  # Its tables now exist.
    worker = project.worker(*worker_args, wait=False)
    started = [project.beat(wait=False, **env) for _ in range(beats)]
    for process in (worker, *started):
        wait_until_ready(process)
    return started


def daily(moment, zone="UTC"):
    wall = datetime.fromtimestamp(moment, ZoneInfo(zone))
    return {"minute": str(wall.minute), "hour": str(wall.hour), "timezone": zone}


def dues(project, label):
    return [json.loads(run["headers"]["onebeat_run"])[4] for run in project.runs(label)]


def wait_until_still(project, *labels):
    """Wait until the rows, which run every second, have not run for three."""

    def is_still():
        return all(project.runs(label)[-1]["at"] < time.time() - 3 for label in labels)

    wait_for(is_still, 8 + SLACK, f"{labels} to stop")


def test_every_kind_of_row_runs_once_on_two_beats_and_a_bad_one_is_reported(
    site, make_project, postgres_server, postgres_url, receiver
):
    site.configure(database_url=postgres_url)
    project = make_project(postgres_url)
    start(project, "-Q", "celery,reports")
    now = time.time()
    ran = f"last_run_at=at({now - DAY - 600})"
    project(f"add('bad args', every=1, args='[\"hunter2', {ran})")
    project("add('bad cron', task='a', cron={'minute': '61'})")
    project("add('bad zone', task='b', cron={'hour': '3'})")
    project("add('bad date', task='c', every=1)")
    project("__import__('onebeat').schedule('bad name', 'd', every='1000d')")
    project("add('bad name', task='d', every=1)")
    for change in (
        "crontabschedule SET timezone = 'Mars/Base' WHERE hour = '3'",
        "periodictask SET start_time = 'infinity' WHERE name = 'bad date'",
    ):
        project(f'django.db.connection.cursor().execute("UPDATE django_celery_beat_{change}")')
    project(f"add('interval', every=2, last_run_at=at({now - 60.25}), total_run_count=7)")
    project(f"add('tokyo', cron={daily(now - 300, 'Asia/Tokyo')}, last_run_at=at({now - 900}))")
    not_yet = daily(now - 300) | {"timezone": "Asia/Tokyo"}
    project(f"add('not yet', cron={not_yet}, last_run_at=at({now - 900}))")
    noon = "SolarSchedule.objects.create(event='solar_noon', latitude=40, longitude=-3)"
    project(f"add('solar', solar={noon}, {ran})")
    project(f"add('clocked', clocked={now + 4})")
    project("add('one off', every=1, one_off=True)")
    project(f"add('fired', clocked={now - 9}, total_run_count=1)")
    project(f"add('starts', every=3600, start_time=at({now + 5}))")
    project(f"add('expired', every=1, expires=at({now - 1}), {ran})")
    project(f"add('expires', every=1, expires=at({now + 10}))")
    project("add('disabled', every=1, enabled=False)")
    options = "queue='reports', priority=6, expire_seconds=600, headers='{\"tenant\": 7}'"
    project(f"add('options', clocked={now}, kwargs='{{\"page\": 2}}', {options})")

    wait_for(lambda: not project.row("expires")["enabled"])
    project.wait_for_runs("interval", 3)
    project("save('interval', enabled=False)")
    [run] = project.wait_for_runs("options")
    assert (run["routing_key"], run["priority"], run["kwargs"]) == ("reports", 6, {"page": 2})
    assert (run["headers"]["tenant"], run["headers"]["periodic_task_name"]) == (7, "options")
    assert 500 < datetime.fromisoformat(run["expires"]).timestamp() - run["at"] < 601
    for label in ("tokyo", "solar", "clocked", "one off", "starts"):
        assert len(project.wait_for_runs(label)) == 1, label
    for label in ("not yet", "fired", "expired", "disabled"):
        assert project.runs(label) == [], label
    assert project.runs("clocked")[0]["at"] > now + 3.99
    assert project.runs("starts")[0]["at"] > now + 4.99
    assert 0 < max(dues(project, "expires")) < now + 10
    for label in ("clocked", "one off", "fired", "expired"):
        assert not project.row(label)["enabled"], label
    assert project.row("tokyo")["total_run_count"] == 1
    assert project.row("tokyo")["last_run_at"] == (now - 300) // 60 * 60

    times = dues(project, "interval")
    assert len(set(times)) == len(times)
    assert all(abs((due - (now - 60.25) + 1) % 2 - 1) < 0.002 for due in times)
    wait_for(lambda: project.row("expires")["total_run_count"] == len(project.runs("expires")))

    def told():
        return json.dumps(receiver.alerts("onebeat_job_failed"))

    faults = "args", "cron", "zone", "date", "name"
    wait_for(lambda: all(f"bad {part}" in told() for part in faults))
    assert "args are not a JSON list" in told()
    status = json.loads(site.onebeat("status", "--json", check=False).stdout)
    [bad] = [job for job in status["jobs"] if job["name"] == "bad cron"]
    assert bad["schedule"].startswith("unknown") and bad["next_due"] is None
    assert "hunter2" not in told() + "".join(log.read_text() for log in site.folder.glob("*.log"))
    project("save('bad args', args='[\"mended\"]')")
    project.wait_for_runs("mended")
    receiver.wait_for_alerts(kind="onebeat_job_failed", type="alert.resolved")


def test_edits_in_the_models_and_the_admin_take_effect(make_project):
    project = make_project()
    start(project)
    stopped = ("disabled", "toggled", "deleted", "saved", "slowed")
    for label in (*stopped, "updated"):
        project(f"add({label!r}, every=1)")
    project("add('hastened', every=3600)")
    project("add('backdated', every=3600)")
    project(f"add('again', clocked={time.time()})")
    project(f"add('moved', clocked={time.time() + 3600})")
    for label in (*stopped, "again"):
        project.wait_for_runs(label)

    project("act('disable_tasks', 'disabled')")
    project("act('toggle_tasks', 'toggled')")
    project("act('delete_selected', 'deleted')")
    project("save('saved', enabled=False)")
    project("tasks.filter(name='updated').update(args='[\"unannounced\"]')")
    change = "[setattr(each := tasks.get(name={!r}).scheduler, {!r}, {}), each.save()]".format
    project(change("slowed", "every", 3600))
    project(change("hastened", "every", 1))
    project(change("moved", "clocked_time", f"at({time.time()})"))
    project(f"save('backdated', last_run_at=at({time.time() - 3601}))")
    for label in ("hastened", "backdated", "moved", "unannounced"):
        project.wait_for_runs(label, timeout=5 + SLACK)
    wait_until_still(project, *stopped)
    assert project.row("slowed")["total_run_count"] == len(project.runs("slowed"))

    before = {label: len(project.runs(label)) for label in ("disabled", "toggled", "again")}
    assert (before["again"], project.row("again")["enabled"]) == (1, False)
    project("act('enable_tasks', 'disabled', 'again')")
    project("act('toggle_tasks', 'toggled')")
    for label, count in before.items():
        project.wait_for_runs(label, count + 1, timeout=5 + SLACK)
    wait_for(lambda: not project.row("again")["enabled"])
    assert (len(project.runs("again")), len(project.runs("moved"))) == (2, 1)


def test_switching_either_way_repeats_and_skips_nothing(make_project):
    project = make_project()
    now = time.time()
    nightly, missed = daily(now - 300), daily(now - 600)
    times = {"nightly": "crontab({minute}, {hour})".format(**nightly), "off": 1, "often": 1}
    entries = (f"{n!r}: dict(task='note', args=[{n!r}], schedule={at})" for n, at in times.items())
    schedule = f"{{{', '.join(entries)}}}"
    ran = f"last_run_at=at({now - 900})"
    project(f"add('theirs first', cron={missed}, {ran})")
    project("add('off', every=1, enabled=False)")
    project("add('steady', every=2)")
    [beat] = start(project, beats=1, **THEIRS, PROJECT_SCHEDULE=schedule)
    for label in ("theirs first", "steady", "often"):
        project.wait_for_runs(label)
    beat.stop()

    project("add('often, once named otherwise', every=1, args='[\"often\"]')")
    project(f"save('nightly', {ran})")  # These two fell due while no beat ran.
    project(f"add('ours first', cron={missed}, {ran})")
    project(f"add('once', clocked={time.time()})")
    theirs = {label: len(project.runs(label)) for label in ("steady", "often")}
    phase = project.row("steady")["last_run_at"]
    beats = [project.beat(wait=False, PROJECT_SCHEDULE=schedule) for _ in range(2)]
    for label in ("nightly", "ours first", "once"):
        project.wait_for_runs(label)
    project.wait_for_runs("steady", theirs["steady"] + 2)
    project.wait_for_runs("often", theirs["often"] + 3)
    assert project.runs("off") == []
    project("act('toggle_tasks', 'off', 'often')")
    project.wait_for_runs("off")
    wait_until_still(project, "often")
    for beat in beats:
        beat.stop()
    often = [run["headers"] for run in project.runs("often")[theirs["often"] :]]
    assert {headers["periodic_task_name"] for headers in often} == {"often"}
    wait_for(lambda: project.row("steady")["total_run_count"] == len(project.runs("steady")))
    assert abs((project.row("steady")["last_run_at"] - phase + 1) % 2 - 1) < 0.002

    project.beat(**THEIRS, PROJECT_SCHEDULE=schedule)
    project.wait_for_runs("steady", len(project.runs("steady")) + 2)
    for label in ("theirs first", "ours first", "nightly", "once"):
        assert len(project.runs(label)) == 1, label


def test_beat_outlives_the_apps_database_and_writes_back_what_it_could_not(
    make_project, postgres_url, postgres_proxy
):
    project = make_project(postgres_url)
    project("add('row', every=1)")
    project("add('locked', every=1)")
    schedule = "{'entry': {'task': 'note', 'args': ['entry'], 'schedule': 1}}"
    env = {"PROJECT_DATABASE": postgres_proxy.url, "PROJECT_SCHEDULE": schedule}
    [beat] = start(project, beats=1, **env)

    def runs_again(label):
        project.wait_for_runs(label, len(project.runs(label)) + 2)

    runs_again("row")
    others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    project(
        f"django.db.connection.cursor().execute('SELECT pg_terminate_backend(pid) FROM {others}')"
    )
    runs_again("row")
    postgres_proxy.hang()
    beat.wait_for_text("django-celery-beat's database is unavailable")
    runs_again("entry")
    postgres_proxy.cut()
    postgres_proxy.start()
    runs_again("row")

    project("django.db.transaction.set_autocommit(False)")
    project("tasks.filter(name='locked').update(description='being edited')")
    written = project.row("row")["total_run_count"]
    runs_again("locked")
    wait_for(lambda: project.row("row")["total_run_count"] > written)
    beat.kill()
    project("[django.db.transaction.commit(), django.db.transaction.set_autocommit(True)]")
    project("tasks.update(interval=IntervalSchedule.objects.create(every=1, period='days'))")
    project.beat()
    for label in ("row", "locked"):
        wait_for(lambda: project.row(label)["total_run_count"] == len(project.runs(label)))  # noqa: B023


def test_beats_with_a_ledger_each_run_a_row_once_also_without_time_zones(site, make_project):
    project = make_project(USE_TZ=False, DJANGO_CELERY_BEAT_TZ_AWARE=False)
    start(project, beats=1)
    project.beat(ONEBEAT_DATABASE_URL=f"sqlite:///{site.folder}/other.db")
    now = time.time()
    ignored_zone = daily(now - 300) | {"timezone": "Asia/Tokyo"}
    project("add('interval', every=1)")
    project(f"add('cron', cron={ignored_zone}, last_run_at=at({now - 900}))")
    project(f"add('clocked', clocked={now + 6})")

    assert project.wait_for_runs("clocked")[0]["at"] > now + 5.99
    holds_for(lambda: len(project.runs("clocked")) == len(project.runs("cron")) == 1, 2)
    times = sorted(dues(project, "interval"))
    assert len(times) > 2 and all(later - due > 0.99 for due, later in pairwise(times))
    assert abs(project.row("interval")["last_run_at"] - time.time()) < 5 + SLACK
