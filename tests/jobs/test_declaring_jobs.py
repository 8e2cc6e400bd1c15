"""How entries and WindowTasks become jobs, and which are refused."""

import json

import pytest
from celery.beat import BeatLazyFunc
from celery.schedules import crontab, schedule, solar

import onebeat
from onebeat.jobs import rules
from tests.jobs.project import runs, statuses
from tests.jobs.shop import HOUR

SECRET = "sk-live-0123456789"


def test_arguments_reach_neither_ledger_nor_redis_keys_nor_log(shop, clock, caplog, tmp_path):
    def sync(token):
        raise ValueError(f"{token} was rejected")

    caplog.set_level("INFO", "celery.beat")
    task = shop.window_task(sync)
    shop.app.add_periodic_task(HOUR, shop.app.tasks["bill"].s(SECRET))
    shop.app.add_periodic_task(HOUR, task.s(token=SECRET))
    shop.start()
    assert len(shop.messages()) == 1
    clock.set(HOUR)
    assert len(shop.messages()) == 3
    with pytest.raises(ValueError, match="rejected"):
        task(SECRET)
    assert runs()[-1].error == "ValueError: *** was rejected"
    assert "Sending due task" in caplog.text
    assert SECRET not in f"{runs()} {statuses()} {caplog.text} {shop.broker.client.keys()}"


def test_an_unnamed_entry_is_the_same_job_on_every_replica(shop, clock):
    bill = shop.app.tasks["bill"]
    kept = [BeatLazyFunc(abs, -1), BeatLazyFunc(abs, -1)]  # Celery's name holds their addresses.
    for lazy in kept:
        shop.entries.clear()
        shop.app.add_periodic_task(HOUR, bill.s(lazy))
        shop.start()
    clock.set(HOUR)
    assert len(shop.messages()) == 1


class Custom(schedule):
    def is_due(self, last_run_at):
        return True, 1


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"schedule": Custom(5)}, "type Custom cannot be shared"),
        ({"schedule": 0}, "between 1 ms and 10 years"),
        ({"schedule": "10m"}, "seconds, a timedelta"),
        ({"schedule": None}, "type NoneType"),
        ({}, "needs a 'schedule'"),
        ({"schedule": 5, "args": 5}, "args must be a list"),
        ({"schedule": 5, "enabled": False}, "onebeat pause"),
        ({"schedule": 5, "argz": []}, "argz"),
        ({"schedule": solar("dusk_astronomical", 90, 0)}, "never"),
        ({"schedule": 30, "task": "tidy"}, "due every 30s, but the window of tidy is every 1m"),
        ({"schedule": 60, "task": "tidy", "args": [1]}, "too many positional arguments"),
    ],
)
def test_an_entry_that_cannot_be_supported_is_refused_by_name(shop, capfd, entry, cause):
    def tidy():
        pass

    shop.window_task(tidy, window="1m")
    shop.entries["the-odd-one"] = {"task": "bill", **entry}
    with pytest.raises(SystemExit) as refusal:
        onebeat.Scheduler(shop.app, lazy=True)
    message = capfd.readouterr().err
    assert refusal.value.code == 2
    assert "entry 'the-odd-one'" in message and cause in message


@pytest.mark.parametrize("command", ["worker", "beat"])
def test_a_missing_safe_to_repeat_is_one_line(project, site, command):
    project("""
    @app.task(base=onebeat.WindowTask)
    def tidy():
        pass
    """)
    done = site.run("celery", "-A", "tasks", command, check=False)
    assert done.returncode == 2
    assert done.stderr.endswith("tasks.tidy: a WindowTask needs safe_to_repeat=True or False\n")
    assert "Traceback" not in done.stdout + done.stderr


def test_arguments_are_part_of_a_jobs_identity_however_they_are_spelled(shop):
    def sync(account, deep=False):
        return account

    task = shop.window_task(sync, window="1h")
    assert task([1, {"a": 1, "b": 2}])["result"] == [1, {"a": 1, "b": 2}]
    assert task(account=(1, {"b": 2, "a": 1}), deep=False)["reason"] == rules.DONE
    assert task(2)["outcome"] == task(2, True)["outcome"] == "ran"


def test_force_need_not_be_declared(shop):
    def tidy():
        pass

    def aware(force=False):
        return force

    task = shop.window_task(tidy, window="1h")
    assert [task.apply(kwargs={"force": f}).get()["outcome"] for f in (False, False, True)] == [
        "ran", "skipped", "ran",
    ]  # fmt: skip
    task.delay(force=True)
    with pytest.raises(TypeError):
        task.delay(farce=True)
    assert shop.window_task(aware, window="1h")(force=True)["result"] is True


def test_a_task_with_two_entries_is_one_job_due_at_both(shop, clock):
    def digest():
        window = onebeat.current_window()
        return window.start.hour, window.end.hour

    task = shop.window_task(digest, safe=False)
    shop.add("morning", crontab(minute=0, hour=9), task="digest")
    shop.add("evening", crontab(minute=0, hour=17), task="digest")
    for hour, span in [(9, (17, 9)), (17, (9, 17))]:
        clock.set(hour * HOUR)
        assert task()["result"] == span


def test_a_task_without_entry_or_window_says_so(shop):
    def tidy():
        pass

    with pytest.raises(onebeat.SettingsError, match="tidy has no window"):
        shop.window_task(tidy)()


def test_a_stock_beat_whose_clock_runs_fast_loses_no_window(shop, clock):
    def tidy():
        pass

    task = shop.window_task(tidy, window="1h")
    task()
    clock.set(HOUR - 0.3)
    assert task.apply(headers={"celery_beat_task": True}).get()["outcome"] == "ran"


@pytest.mark.parametrize(
    ("entry", "state", "cause"),
    [
        ({"task": "tasks.bil", "schedule": 5}, "warning", "did you mean tasks.bill?"),
        ({"task": "tasks.bill", "shedule": 5}, "failed", "needs a 'schedule'"),
    ],
)
def test_doctor_finds_a_slip_in_the_schedule(project, site, entry, state, cause):
    project(f"""
    @app.task
    def bill():
        pass

    app.conf.beat_scheduler = "onebeat:scheduler"
    app.conf.beat_schedule = {{"invoices": {entry}}}
    """)
    done = site.onebeat("-A", "tasks", "doctor", "--json", check=False)
    found = {finding["name"]: finding for finding in json.loads(done.stdout)}
    assert found["beat_scheduler"]["state"] == "failed"
    assert found["beat_schedule"]["state"] == state and cause in found["beat_schedule"]["detail"]
