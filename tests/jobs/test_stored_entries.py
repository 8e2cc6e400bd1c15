"""Entries made at run time, under beats that a test ticks by hand."""

import base64
import json
import time
from datetime import UTC, datetime

import pytest

import onebeat
from onebeat import scheduling
from tests.jobs.project import runs
from tests.jobs.shop import HOUR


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
