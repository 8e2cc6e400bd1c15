"""What an entry's arguments mean, and which are refused. No beat is needed."""

import traceback
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

import onebeat
from onebeat.jobs.schedules import load
from tests.jobs.shop import HOUR

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
SECRET = "hunter2-token"


def test_a_cron_entry_meets_its_zones_clock_changes():
    def times(cron, start):
        row = onebeat.Entry("a", "bill", cron=cron, timezone=ZoneInfo("America/New_York")).row
        first = row.due_after(datetime(*start, tzinfo=UTC).timestamp())
        both = first, row.due_after(first)
        return [f"{datetime.fromtimestamp(each, UTC):%d %H:%M}" for each in both]

    assert times("30 2 * * *", (2027, 3, 14)) == ["14 07:00", "15 06:30"]
    assert times("30 1 * * *", (2027, 11, 7)) == ["07 05:30", "08 06:30"]


def test_spread_gives_each_entry_a_fixed_offset_within_its_span():
    def offset(name, **when):
        row = onebeat.Entry(name, "bill", spread="10m", **when).row
        first, schedule = row.due_after(1.8e9 - 0.001), load(row.schedule)
        assert schedule.due(first) == first == schedule.due(first + 1)
        assert row.due_after(first) == pytest.approx(first + HOUR, abs=1e-5)
        return first - 1.8e9

    offsets = [offset(f"sync-{i}", every="1h") for i in range(300)]
    assert {int(each // 60) for each in offsets} == set(range(10))
    assert offsets == [offset(f"sync-{i}", cron="@hourly") for i in range(300)]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "give one of cron"),
        ({"every": 5, "at": NOON}, "give one of cron"),
        ({"cron": "0 25 * * *"}, "not a cron schedule: bad hour"),
        ({"cron": "0 0 30 2 *"}, "not a cron schedule"),
        ({"cron": "0 9 * * *", "timezone": "Tokyo"}, "not a time zone"),
        ({"every": "1h", "timezone": "Asia/Tokyo"}, "timezone goes with cron"),
        ({"every": "soon"}, "not a duration"),
        ({"every": 0}, "between 1 ms and 10 years"),
        ({"every": 5, "spread": [1]}, "spread must be a duration"),
        ({"at": NOON.replace(tzinfo=None)}, "at has no time zone"),
        ({"at": NOON, "expires": NOON}, "expires before it is due"),
        ({"every": "1d", "starts": NOON, "ends": NOON}, "never due between"),
        ({"every": 5, "args": SECRET}, "args must be a list"),
        ({"every": 5, "args": 0}, "args must be a list"),
        ({"every": 5, "args": [{SECRET}]}, "must be JSON"),
        ({"every": 5, "args": [SECRET * 6000]}, "the most is 65,536"),
        ({"every": 5, "args": [{"__type__": SECRET, "__value__": 1}]}, "Celery reserves"),
        ({"every": 5, "kwargs": {1: SECRET}}, "keys are strings"),
        ({"every": 5, "options": {"queu": "a"}}, "did you mean queue"),
        ({"every": 5, "options": {"task_id": "a"}}, "no option 'task_id'"),
        ({"every": 5, "options": {"priority": "high"}}, "priority cannot be of type str"),
    ],
)
def test_a_bad_entry_is_refused_with_its_cause_and_without_its_arguments(given, cause):
    with pytest.raises(ValueError, match=f"^entry 'a': .*{cause}") as refusal:
        onebeat.schedule("a", "bill", **given)
    assert SECRET not in "".join(traceback.format_exception(refusal.value))
