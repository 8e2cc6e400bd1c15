"""Entries made at run time, under beats that a test ticks by hand."""

import base64
import json
import time
from datetime import UTC, datetime
from decimal import Decimal

import pytest
import sqlalchemy as sa
from kombu.utils.json import loads

import onebeat
from onebeat import runtime, scheduling
from onebeat.errors import Unavailable
from onebeat.jobs import control, records, report, stored, stored_edits, troubles
from tests.jobs.project import assert_tiled, runs, statuses
from tests.jobs.shop import DAY, HOUR, idle
from tests.rig import wait_for
from tests.rig.release import released


@pytest.fixture
def shop(shop, clock, monkeypatch):
    """The process that schedules has the same clock as the beats."""
    monkeypatch.setattr(scheduling, "_now", lambda: time.time() + clock.ahead)
    shop.start(), shop.start()
    return shop


@pytest.fixture
def at(clock):
    return lambda seconds: datetime.fromtimestamp(clock.hour + seconds, UTC)


def calls(shop, queue="celery"):
    """The args of each run that has been published. No worker takes them here."""
    by_id = {each["headers"]["id"]: each["body"] for each in shop.messages(queue)}
    return [json.loads(base64.b64decode(body))[0] for body in by_id.values()]


def due_times(clock, name):
    return sorted(run.window - clock.hour for run in runs(name))


def status(name):
    current = runtime.current()
    return current.ledger.read(lambda db: report.job(db, name, current.redis.now()))


def troubles_at(clock, seconds):
    return runtime.current().ledger.read(lambda db: troubles.find(db, clock.hour + seconds))


def test_each_kind_of_entry_is_published_once_at_its_time(any_site, shop, clock, at):
    onebeat.schedule("cron", "bill", cron="0 18 * * *", timezone="asia/tokyo", args=[1])
    onebeat.schedule("every", shop.app.tasks["bill"], every="8h", args=[2])
    onebeat.schedule("once", "bill", at=at(HOUR), args=[3], options={"queue": "money"})
    clock.set(HOUR - 5)
    assert calls(shop) == calls(shop, "money") == []
    for hours in (1, 8, 9, 16):
        clock.set(hours * HOUR)
        shop.tick()
    assert (calls(shop), calls(shop, "money")) == ([[2], [1], [2]], [[3]])
    assert due_times(clock, "cron") == [9 * HOUR]
    assert due_times(clock, "every") == [8 * HOUR, 16 * HOUR]
    assert due_times(clock, "once") == [HOUR]


def test_an_entry_is_due_only_from_starts_until_ends(shop, clock, at):
    onebeat.schedule("a", "bill", every="1h", starts=at(2 * HOUR), ends=at(3.5 * HOUR))
    for hours in (1, 2, 6, 7):
        clock.set(hours * HOUR)
        shop.tick()
    assert due_times(clock, "a") == [2 * HOUR, 3 * HOUR]
    assert status("a").next_due is None


def test_after_an_outage_an_entry_runs_once_and_a_one_off_however_late(shop, clock, at):
    onebeat.schedule("hourly", "bill", every=HOUR, args=[1])
    onebeat.schedule("late", "bill", at=at(HOUR), args=[2])
    onebeat.schedule("stale", "bill", at=at(HOUR), expires="10m", args=[3])
    onebeat.schedule("fresh", "bill", at=at(HOUR), expires=at(10 * HOUR), args=[4])
    clock.set(9.5 * HOUR)
    assert sorted(calls(shop)) == [[1], [2], [4]]
    assert due_times(clock, "hourly") == [9 * HOUR]
    assert [run.outcome for run in runs("stale")] == ["expired"]


def test_moving_a_one_off_debounces_it_and_repeating_the_call_does_not(any_site, shop, clock, at):
    for minutes in (10, 20, 30):
        onebeat.schedule("a", "bill", at=at(minutes * 60), args=[minutes])
        clock.set(minutes * 60 - 5)
        assert calls(shop) == []
    clock.set(HOUR)
    assert calls(shop) == [[30]]
    onebeat.schedule("a", "bill", at=at(1800), args=[30])
    assert calls(shop) == [[30]]
    onebeat.schedule("a", "bill", at=at(900), args=[15])  # Earlier than the run that it has had.
    assert calls(shop) == [[30], [15]]


def test_a_window_task_runs_a_one_off_that_is_moved_to_before_its_last_run(shop, at):
    task = shop.window_task(idle, safe=False)
    for seconds in (-HOUR, -2 * HOUR):
        onebeat.schedule("a", task, at=at(seconds))
        headers = shop.messages()[-1]["headers"]
        assert task.apply(headers=headers).get()["outcome"] == "ran"


def test_a_backlog_of_one_task_does_not_hide_that_another_is_late(shop, clock, at):
    shop.claiming_worker()
    onebeat.schedule_many(onebeat.Entry(f"a{n}", "bill", at=at(0)) for n in range(30))
    shop.tick()
    clock.set(HOUR)
    onebeat.schedule("other", "report", at=at(0))
    shop.tick()
    found = runtime.current().ledger.read(lambda db: troubles.find(db, clock.hour + DAY, limit=10))
    assert "other" in {trouble.job.name for trouble in found}


def test_an_edit_while_an_entry_is_due_neither_doubles_nor_loses_its_run(any_site, shop, clock):
    names = "replaced", "removed", "taken", "again"
    for name in names:
        onebeat.schedule(name, "bill", every="1h", args=[name])
    clock.set(HOUR)
    onebeat.schedule("replaced", "bill", cron="30 * * * *", args=["new"])
    assert onebeat.unschedule("removed") and not onebeat.unschedule("removed")
    assert sorted(calls(shop)) == [["again"], ["new"], ["removed"], ["taken"]]
    onebeat.unschedule("taken"), onebeat.unschedule("again")
    clock.set(HOUR - 1)  # This caller's clock is behind.
    onebeat.schedule("again", "bill", every="1h")
    for minutes in (61, 90, 120):
        clock.set(minutes * 60)
        shop.tick()
    found = [due_times(clock, name) for name in names]
    assert found == [[HOUR, 1.5 * HOUR], [HOUR], [HOUR], [HOUR, 2 * HOUR]]


def test_an_entry_that_was_removed_while_no_beat_ran_never_runs(shop, clock):
    onebeat.schedule("a", "bill", every="1h")
    clock.set(HOUR)
    onebeat.unschedule("a")
    clock.set(HOUR + 3)
    assert (calls(shop), status("a")) == ([], None)


def test_a_lost_message_is_published_again_after_its_entry_is_gone(shop, clock, at):
    shop.claiming_worker()
    onebeat.schedule("a", "bill", at=at(0), args=[when := at(5), Decimal("1.5")])
    assert len(calls(shop)) == 1
    onebeat.unschedule("a")
    shop.broker.client.delete("celery")
    clock.set(70)
    [message] = wait_for(shop.messages)
    assert loads(base64.b64decode(message["body"]))[0] == [when, Decimal("1.5")]


def test_an_entry_can_be_seen_paused_and_run_before_its_first_run(any_site, shop, clock, at):
    ledger = runtime.current().ledger
    onebeat.schedule("a", "bill", at=at(HOUR), args=[1])
    onebeat.schedule("b", "bill", cron="0 9 * * *", timezone="UTC", spread=60, args=[2])
    assert (status("a").state, status("a").next_due) == ("waiting", clock.hour + HOUR)
    assert (list(statuses()), status("b").timezone) == (["a", "b"], "UTC")
    page, rest = ledger.read(lambda db: report.search(db, clock.hour, "BILL", limit=1))
    assert ([job.name for job in page], rest) == (["a"], "b")

    ledger.write(lambda db: control.request_run(db, "b", clock.hour + 60))
    assert wait_for(lambda: calls(shop)) == [[2]]
    assert ledger.write(lambda db: control.pause(db, "bill")) == ["a", "b"]
    clock.set(2 * HOUR)
    assert (calls(shop), status("a").state) == ([[2]], "paused")
    ledger.write(lambda db: control.resume(db, "a", clock.hour + 2 * HOUR))
    assert not [each for each in troubles_at(clock, 2 * HOUR) if each.job.name == "a"]
    assert calls(shop) == [[2], [1]]


def test_an_entry_that_will_never_run_is_not_shown_as_paused_or_waiting(shop, clock, at):
    onebeat.schedule("removed", "bill", every="1h")
    onebeat.schedule("expired", "bill", at=at(-HOUR), options={"expires": 1})
    runtime.current().ledger.write(lambda db: control.pause(db, "removed"))
    onebeat.unschedule("removed")
    assert calls(shop) == []
    assert status("removed").state == "unscheduled"
    assert status("expired").state != "waiting"


def test_a_removed_entry_takes_no_next_due_time_from_a_job_with_its_schedule(shop, clock):
    shop.stop()
    shop.add("theirs", HOUR)
    shop.start()
    onebeat.schedule("removed", "bill", every="1h", args=[1])
    clock.set(HOUR)
    shop.tick()
    onebeat.unschedule("removed")
    assert [job.next_due is None for job in statuses().values()] == [True, False]


def test_an_entry_that_no_beat_takes_is_overdue(any_site, shop, clock):
    onebeat.schedule("a", "bill", every="1h")
    assert troubles_at(clock, HOUR + 200) == []
    assert [(t.kind, t.job.name) for t in troubles_at(clock, HOUR + 400)] == [("overdue", "a")]
    onebeat.schedule("a", "bill", every="1d")
    assert troubles_at(clock, HOUR + 400) == []


def test_a_one_off_is_pruned_a_day_after_its_run_has_ended(any_site, shop, clock, at):
    ledger = runtime.current().ledger
    for name in ("ended", "queued"):
        onebeat.schedule(name, "bill", at=at(0))
    onebeat.schedule("coming", "bill", at=at(9 * DAY))
    shop.tick(), shop.stop()
    ledger.write(lambda db: records.drop_pending(db, [run.id for run in report.runs(db, "ended")]))
    assert ledger.write(lambda db: stored_edits.prune(db, clock.hour + HOUR, 10)) == 0
    assert ledger.write(lambda db: stored_edits.prune(db, clock.hour + 2 * DAY, 10)) == 1
    assert [row.name for row in ledger.read(lambda db: stored.where(db, limit=9))] == [
        "coming",
        "queued",
    ]
    assert status("ended").state == "unscheduled"


def test_a_row_that_a_beat_cannot_read_is_reported_and_stops_no_other(shop, clock, at):
    for name in ("bad", "good"):
        onebeat.schedule(name, "bill", cron="0 * * * *", timezone="Asia/Tokyo", args=[name])
    elsewhere = sa.func.replace(stored.table.c.schedule, "Asia/Tokyo", "Mars/Gale")
    spoil = sa.update(stored.table).where(stored.table.c.name == "bad").values(schedule=elsewhere)
    runtime.current().ledger.write(lambda db: db.execute(spoil).rowcount)
    clock.set(HOUR)
    assert calls(shop) == [["good"]]
    [trouble] = troubles_at(clock, HOUR + 30)
    assert trouble.job.name == "bad" and "Mars/Gale" in trouble.cause
    assert statuses()["bad"].state == "failing"
    assert [each.kind for each in troubles_at(clock, 2 * HOUR) if each.job.name == "bad"] == [
        "failed",
        "overdue",
    ]


SECRET = "hunter2-token"


def test_one_refusal_stores_none_of_the_others(shop, clock):
    shop.stop()
    shop.add("theirs", HOUR)
    shop.start()
    good = [onebeat.Entry(f"a{i}", "bill", every=5) for i in range(1500)]
    with pytest.raises(ValueError, match="belongs to an entry from beat_schedule of shop"):
        onebeat.schedule_many([*good, onebeat.Entry("theirs", "bill", every=5)])
    with pytest.raises(ValueError, match="not a duration"):
        onebeat.schedule_many(onebeat.Entry("a", "bill", every=every) for every in (5, "x"))
    with pytest.raises(ValueError, match="takes 0 positional arguments"):
        onebeat.schedule("a", shop.app.task(idle, shared=False), every=5, args=[1])
    assert list(statuses()) == ["theirs"]


def test_scheduling_needs_only_the_ledger_and_raises_without_it(site, postgres_proxy, redis_server):
    site.configure(database_url=postgres_proxy.url)
    site.activate()
    redis_server.kill()
    onebeat.schedule("a", "bill", every=5)
    postgres_proxy.cut()
    with pytest.raises(Unavailable, match="ledger"):
        onebeat.schedule("b", "bill", every=5)


def test_the_last_release_still_shows_its_status_beside_stored_entries(site, shop, clock, at):
    onebeat.schedule("trial-42", "bill", at=at(0))
    onebeat.schedule("sync-42", "bill", every="1h", spread="1h")
    clock.set(2 * HOUR)
    assert len(calls(shop)) == 2
    done = site.onebeat("status", env=released(), check=False)
    assert "trial-42" in done.stdout and "sync-42" in done.stdout, done.stderr


def test_a_real_worker_runs_entries_once_and_nothing_shows_their_arguments(project, site, receiver):
    shop = project("""
    onebeat.install(app)

    @app.task(name="plain")
    def plain(token):
        note("plain")
        raise RuntimeError(f"{token} was refused")

    @app.task(name="meter", base=onebeat.WindowTask, safe_to_repeat=False)
    def meter(account):
        note(account)
    """)
    site.activate()
    processes = site.worker(), site.beat(), site.beat()
    onebeat.schedule("a", "meter", at=datetime.now(UTC), args=["once"])
    onebeat.schedule("b", "meter", every=1, spread=1, args=["each"])
    onebeat.schedule("c", "plain", every=2, args=[SECRET])
    [alert] = receiver.wait_for_alerts(1, "onebeat_job_failed")
    assert_tiled(shop.wait_for("each", 3))
    assert len(shop.wait_for("once")) == 1
    shown = [alert, runs(), statuses(), *(beat.output() for beat in processes[1:])]
    assert alert["subject"] == "c" and SECRET not in str(shown)
