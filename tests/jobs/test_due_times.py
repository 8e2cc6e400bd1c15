"""Due times, against a minute-by-minute cron, croniter, and Celery's own schedules."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from celery import Celery
from celery.schedules import crontab, schedule, solar
from croniter import croniter
from hypothesis import given, settings
from hypothesis import strategies as st

from onebeat.errors import SettingsError
from onebeat.jobs import Timing
from onebeat.jobs.celery_schedules import translate
from onebeat.jobs.schedules import DAY, Cron, Interval, Several, load
from onebeat.settings.sections import parse

MADRID = "Europe/Madrid"
# Changes at midnight, of half an hour, of two hours, backwards in summer, and of a whole day.
ZONES = [
    *(MADRID, "America/New_York", "America/Havana", "America/Santiago", "Australia/Lord_Howe"),
    *("Antarctica/Troll", "Africa/Casablanca", "Europe/Dublin", "Pacific/Apia", "Pacific/Chatham"),
]
moments = st.integers(1_262_304_000, 2_208_988_800)  # 2010 to 2040
minutes = st.sampled_from(["*/15", "*/7", "0", "30", "0,30", "10-12", "45", "59"])
hours = st.sampled_from(["*", "*/2", "*/5", "0", "1", "2", "3", "23", "1-3", "0,12"])
days = st.sampled_from(["* * *", "* * 0", "* * 1-5", "1,15 * *", "13 * 5", "31 * *", "29 2 *"])


def at(text, zone=MADRID):
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone)).timestamp()


def between(due_times, start, end):
    found = []
    while (start := due_times.after(start)) <= end:
        found.append(start)
    return found


def walls(times):
    return [datetime.fromtimestamp(t, ZoneInfo(MADRID)).strftime("%d %H:%M%z") for t in times]


def app_in(zone):
    app = Celery(set_as_current=False)
    app.conf.timezone = zone
    return app


def cron_daemon(minute, hour, zone, start, end):
    """What a daemon does that wakes every minute and looks at the wall clock."""
    wanted = [set(croniter.expand(f"{minute} {hour} * * *")[0][i]) for i in (0, 1)]

    def matches(wall):
        return all(
            "*" in w or v in w for w, v in zip(wanted, (wall.minute, wall.hour), strict=True)
        )

    def wall_clock(moment):
        return datetime.fromtimestamp(moment, ZoneInfo(zone)).replace(tzinfo=None)

    reached, ran = wall_clock(start), []
    for moment in range(start + 60, end + 1, 60):
        is_due = "*" in minute + hour and matches(wall_clock(moment))
        while "*" not in hour and reached < wall_clock(moment):  # None is missed in a gap.
            reached += timedelta(minutes=1)
            is_due |= matches(reached)
        if is_due:
            ran.append(moment)
    return ran


def next_clock_change(zone, start):
    def offset(moment):
        return datetime.fromtimestamp(moment, ZoneInfo(zone)).utcoffset()

    ahead = range(start, start + 400 * DAY, DAY)
    return next((day for day in ahead if offset(day) != offset(day + DAY)), start)


@settings(max_examples=80)
@given(minutes, hours, st.sampled_from(ZONES), moments)
def test_cron_meets_clock_changes_as_a_daemon_would(minute, hour, zone, moment):
    start = next_clock_change(zone, moment // 60 * 60) - DAY // 2
    end = start + 2 * DAY
    due_times = Cron(f"{minute} {hour} * * *", zone)
    expected = cron_daemon(minute, hour, zone, start, end)
    assert between(due_times, start, end) == expected
    for earlier, later in list(pairwise(expected))[:: 1 + len(expected) // 30]:
        for now in (earlier, (earlier + later) / 2, later - 0.001):
            assert (due_times.due(now), due_times.after(now)) == (earlier, later)


@settings(max_examples=200)
@given(minutes, hours, days, st.sampled_from(["UTC", "Asia/Kolkata", "Asia/Tokyo"]), moments)
def test_cron_agrees_with_croniter_over_the_years(minute, hour, day, zone, moment):
    expression = f"{minute} {hour} {day}"
    theirs = croniter(expression, datetime.fromtimestamp(moment, ZoneInfo(zone)))
    ours = Cron(expression, zone)
    for _ in range(5):
        moment = ours.after(moment)
        assert moment == theirs.get_next(float)
        assert ours.due(moment + 1) == moment


@given(minutes, hours, st.sampled_from(["*", "mon-fri", "fri-mon", "*/2", "0"]), moments, st.data())
def test_a_crontab_keeps_celerys_meaning(minute, hour, weekday, moment, data):
    day = data.draw(st.sampled_from(["*", "13", "1-7", "*/2", "2-30/3"]))
    now = datetime.fromtimestamp(moment, UTC)
    theirs = crontab(minute, hour, weekday, day, app=app_in("Asia/Tokyo"), nowfun=lambda: now)
    assert translate(theirs).after(moment) == (now + theirs.remaining_estimate(now)).timestamp()


@pytest.mark.parametrize(
    "hourly", [Cron("0 * * * *", MADRID), translate(crontab(minute=0, app=app_in(MADRID)))]
)
def test_an_hourly_job_runs_in_both_of_the_doubled_hours(hourly):
    found = between(hourly, at("2027-10-31 01:30"), at("2027-10-31 03:30"))
    assert walls(found) == ["31 02:00+0200", "31 02:00+0100", "31 03:00+0100"]


@pytest.mark.parametrize(
    ("expression", "day", "expected"),
    [
        ("0 12 * * *", "2027-03-28", "28 12:00+0200"),
        ("0 12 * * *", "2027-10-31", "31 12:00+0100"),
        ("30 2 * * *", "2027-03-28", "28 03:00+0200"),
        ("*/30 2 * * *", "2027-03-28", "28 03:00+0200"),
        ("30 2 * * *", "2027-10-31", "31 02:30+0200"),
    ],
)
def test_a_daily_job_runs_once_on_the_day_clocks_change(expression, day, expected):
    as_crontab = crontab.from_string(expression)
    as_crontab.app = app_in(MADRID)
    for daily in (Cron(expression, MADRID), translate(as_crontab)):
        assert walls(between(daily, at(f"{day} 00:00"), at(f"{day} 23:59"))) == [expected]


@given(st.integers(1, 10**8), st.floats(1e9, 3e9))
def test_an_interval_names_the_same_window_from_any_moment_in_it(milliseconds, now):
    interval = Interval(milliseconds / 1000)
    due, coming = interval.due(now), interval.after(now)
    assert due - 1e-6 <= now < coming
    assert round(due * 1000) % milliseconds == 0
    assert (interval.due(due), interval.after(due), interval.due(coming)) == (due, coming, coming)


@settings(max_examples=60)
@given(
    st.sampled_from(sorted(solar._all_events)),
    st.integers(-47, 47),
    st.integers(-180, 180),
    moments,
)
def test_solar_events_agree_with_celery_and_do_not_depend_on_the_asker(event, lat, lon, moment):
    now = datetime.fromtimestamp(moment, UTC)
    theirs = solar(event, lat, lon, app=app_in("UTC"), nowfun=lambda: now)
    ours = translate(theirs)
    coming = ours.after(moment)
    assert coming == pytest.approx((now + theirs.remaining_estimate(now)).timestamp(), abs=2)
    assert {ours.due(coming + later) for later in (0, 1, 3600, 80_000)} == {coming}


def test_the_polar_night_has_no_sunrise():
    sunrise = translate(solar("sunrise", 78.2, 15.6, app=app_in("UTC")))
    midwinter = at("2027-12-21 12:00")
    assert datetime.fromtimestamp(sunrise.due(midwinter), UTC).month == 10
    assert datetime.fromtimestamp(sunrise.after(midwinter), UTC).month == 2


def test_a_relative_day_is_due_at_local_midnight():
    daily = translate(schedule(timedelta(days=1), relative=True, app=app_in(MADRID)))
    assert daily.after(at("2027-05-01 15:00")) == at("2027-05-02 00:00")


def test_a_schedule_survives_the_trip_through_a_message():
    parts = [Interval(0.5), Cron("0 9 13 * 5", MADRID, True), translate(solar("sunset", 40, -3))]
    for each in (*parts, Several(tuple(part.text for part in parts))):
        assert load(each.text) == each


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"every": "10 minutes"}, "every 10m"),
        ({"cron": " 0  9 * * MON-fri "}, "cron 0 9 * * MON-fri (UTC)"),
        ({"cron": "@daily", "timezone": "europe/madrid"}, "cron 0 0 * * * (Europe/Madrid)"),
    ],
)
def test_timing_is_read_as_people_type_it(table, words):
    assert parse(Timing, table, "checks.x").schedule().words == words


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({}, "needs a schedule"),
        ({"every": 60, "cron": "* * * * *"}, "not both"),
        ({"every": 60, "timezone": MADRID}, "timezone goes with cron"),
        ({"cron": "0 9 * *"}, "five fields"),
        ({"cron": "0 25 * * *"}, "bad hour"),
        ({"cron": "0 0 30 2 *"}, "bad day-of-month"),
        ({"cron": "0 9 * * *", "timezone": "Madrid"}, "not a time zone"),
        ({"cron": "0 9 * * *", "timezone": "../etc"}, "not a time zone"),
    ],
)
def test_a_wrong_timing_names_its_cause(table, cause):
    with pytest.raises(SettingsError, match=rf"checks\.x: .*{cause}"):
        parse(Timing, table, "checks.x")


@pytest.mark.parametrize(
    ("zone", "utc_hour"), [("CST-8", 1), ("CET-1CEST,M3.5.0,M10.5.0/3", 7), (":Asia/Tokyo", 0)]
)
def test_without_utc_a_crontab_is_in_local_time(monkeypatch, zone, utc_hour):
    monkeypatch.setenv("TZ", zone)
    app = Celery(set_as_current=False)
    app.conf.enable_utc = False
    nine = load(translate(crontab(minute=0, hour=9, app=app)).text)
    due = nine.after(datetime(2026, 7, 1, 12, tzinfo=UTC).timestamp())
    assert due == datetime(2026, 7, 2, utc_hour, tzinfo=UTC).timestamp()
