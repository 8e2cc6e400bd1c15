"""The Scheduler in this process, tick by tick, on real stores and a real broker."""

import base64
import json
from datetime import timedelta

import pytest
from celery.beat import BeatLazyFunc
from celery.schedules import crontab
from kombu import Producer
from kombu.exceptions import OperationalError

import onebeat
from onebeat import runtime
from onebeat.jobs import control, publishing
from tests.jobs.project import runs
from tests.jobs.shop import DAY, HOUR, idle
from tests.rig import RedisServer, holds_for, wait_for


def test_an_entry_is_published_once_with_its_arguments_and_options(any_site, shop, clock):
    options = {"queue": "money", "headers": {"tenant": "a"}, "expires": 600, "time_limit": 9}
    shop.add(
        "bill",
        timedelta(hours=1),
        args=(1, BeatLazyFunc(abs, -2)),
        kwargs={"x": 3},
        options=options,
    )
    shop.add("elsewhere", crontab(minute=0), task="other.service")
    shop.start(), shop.start()
    clock.set(HOUR)
    [message] = shop.messages("money")
    assert json.loads(base64.b64decode(message["body"]))[:2] == [[1, 2], {"x": 3}]
    headers = message["headers"]
    assert (headers["tenant"], headers["timelimit"], headers["ignore_result"]) == (
        "a",
        [9, None],
        False,
    )
    assert headers["expires"]
    assert [each["headers"]["task"] for each in shop.messages()] == ["other.service"]
    assert [(run.window, run.outcome) for run in runs("bill")] == [(clock.hour + HOUR, "queued")]


def test_adopting_in_the_afternoon_does_not_repeat_the_mornings_billing(shop, clock):
    shop.app.conf.timezone = "Asia/Tokyo"
    shop.add("bill", crontab(minute=0, hour=18))  # 09:00 UTC
    clock.set(15 * HOUR)
    shop.start()
    clock.set(DAY + 9 * HOUR - 5)
    assert shop.messages() == []
    clock.set(DAY + 9 * HOUR)
    assert len(shop.messages()) == 1


def test_only_a_safe_job_on_an_interval_starts_at_once(shop):
    for name, safe, when in [("a", True, HOUR), ("b", False, HOUR), ("c", True, crontab(minute=0))]:
        shop.app.task(idle, name=name, base=onebeat.WindowTask, safe_to_repeat=safe, shared=False)
        shop.add(name, when, task=name)
    shop.start(), shop.start()
    assert [each["headers"]["task"] for each in shop.messages()] == ["a"]


@pytest.mark.parametrize("hourly", [HOUR, crontab(minute=0)])
def test_an_hourly_job_runs_every_hour_though_beat_restarts_every_ten_minutes(shop, clock, hourly):
    shop.add("bill", hourly)
    for minute in range(5, 190, 10):
        shop.stop()
        clock.set(minute * 60)
        shop.start()
        clock.set(minute * 60 + 60)
        shop.tick()
    assert [run.window - clock.hour for run in runs()] == [HOUR, 2 * HOUR, 3 * HOUR]


def test_downtime_is_caught_up_by_one_run_unless_the_entry_bounds_it(shop, clock):
    shop.app.conf.beat_cron_starting_deadline = 300
    shop.add("unbounded", HOUR)
    shop.add("within", HOUR, options={"expires": 900})
    shop.add("expired", HOUR, options={"expires": 300})
    shop.add("deadline", crontab(minute=0))
    shop.start(), shop.stop()
    clock.set(5 * HOUR + 600)
    shop.start()
    clock.set(5 * HOUR + 660)
    assert len(shop.messages()) == 2
    assert {run.job: run.outcome for run in runs()} == {
        **dict.fromkeys(["unbounded", "within"], "queued"),
        **dict.fromkeys(["expired", "deadline"], "expired"),
    }


@pytest.mark.parametrize("ran_today", [True, False])
def test_moving_a_daily_job_neither_repeats_nor_drops_todays_run(shop, clock, ran_today):
    shop.add("bill", crontab(minute=0, hour=9))
    shop.start()
    if ran_today:
        clock.set(9 * HOUR)
        shop.tick()
    shop.stop()
    clock.set(15 * HOUR)
    shop.add("bill", crontab(minute=0, hour=10))
    shop.start()
    clock.set(15 * HOUR + 60)
    assert len(shop.messages()) == 1


def test_a_stepping_clock_brings_no_burst_and_no_window_twice(shop, clock, redis_server):
    shop.add("bill", 10)
    shop.start()
    for second in (70, 130, 70, 80, 130, 140):
        clock.set(second)
        shop.start()
        shop.tick()
    assert [run.window - clock.hour for run in runs()] == [70, 130, 140]
    assert len(shop.messages()) == 3


def test_a_lost_message_and_a_refused_publish_are_both_made_up(shop, clock, tmp_path):
    with RedisServer(tmp_path / "broker") as broker:
        shop.app.conf.broker_url, shop.broker = broker.url, broker
        shop.add("bill", HOUR)
        shop.start()
        clock.set(HOUR)
        shop.claiming_worker()
        shop.tick()
        broker.kill()
        clock.set(2 * HOUR)
        shop.claiming_worker()
        shop.tick()
        broker.start()
        owed = {run.id for run in runs()}
        assert len(owed) == 2
        wait_for(lambda: {message["headers"]["id"] for message in shop.messages()} == owed)


def test_a_safe_job_runs_in_beat_when_the_broker_dies_with_its_message(shop, clock):
    shop.window_task(idle)
    shop.add("idle", HOUR, task="idle")
    runtime.current().ledger.migrate()
    clock.set(60)
    shop.start()
    assert len(shop.messages()) == 1
    shop.broker.kill()

    def ran_while_the_message_is_fresh():
        clock.set(64)
        shop.tick()
        return [run.outcome for run in runs()] == ["succeeded"]

    wait_for(ran_while_the_message_is_fresh)


def test_a_link_follows_a_run_inside_beat_once(shop, clock):
    followed = []

    @shop.app.task(name="after", shared=False)
    def callback(result):
        followed.append(result)

    shop.window_task(idle)
    shop.add("idle", HOUR, task="idle", options={"link": callback.s()})
    runtime.current().ledger.migrate()
    shop.broker.kill()
    shop.start(), shop.start()
    wait_for(lambda: shop.tick() or followed)
    holds_for(lambda: shop.tick() or [each["outcome"] for each in followed] == ["ran"], 1.5)


def test_without_a_claiming_worker_a_publish_in_doubt_is_not_repeated(shop, clock, monkeypatch):
    send = publishing._Batch._publish

    def lose_the_reply(batch, producer, body, **options):
        send(batch, producer, body, **options)
        raise OperationalError("the connection was reset")

    monkeypatch.setattr(Producer, "supports_batch_publish", False, raising=False)
    shop.add("bill", HOUR)
    shop.start(), shop.start()
    monkeypatch.setattr(publishing._Batch, "_publish", lose_the_reply)
    clock.set(HOUR)
    shop.tick()
    clock.set(HOUR + 60)
    assert len(shop.messages()) == 1
    wait_for(lambda: [run.outcome for run in runs()] == ["in doubt"])
    assert len(shop.messages()) == 1


def test_one_entry_that_cannot_be_published_holds_up_no_other(shop, clock):
    shop.add("bad", HOUR, args=[object()])
    shop.add("lazy", HOUR, args=[BeatLazyFunc(open, "/no/such/file")])
    shop.add("good", HOUR)
    shop.start()
    clock.set(HOUR)
    assert len(shop.messages()) == 1
    assert {r.job: r.outcome for r in runs()} == {
        "bad": "failed",
        "lazy": "failed",
        "good": "queued",
    }


def test_a_thousand_entries_are_each_published_once_by_two_beats(any_site, shop, clock):
    for i in range(1000):
        shop.add(f"bill-{i}", HOUR, args=[i])
    shop.start(), shop.start()
    clock.set(HOUR)
    wait_for(lambda: len(shop.messages()) >= 1000)
    bodies = [message["body"] for message in shop.messages()]
    assert len(bodies) == len(set(bodies)) == 1000


def test_a_paused_entry_is_not_published_until_it_is_resumed(shop, clock):
    shop.add("nightly", HOUR)
    shop.start()
    ledger = runtime.current().ledger
    ledger.write(lambda db: control.pause(db, "nightly"))
    clock.set(HOUR)
    assert shop.messages() == []
    ledger.write(lambda db: control.resume(db, "nightly", clock.hour + HOUR))
    assert len(wait_for(shop.messages)) == 1
