"""A check's rows are incidents for as long as it finds them, and one cause is one alert."""

import contextlib

from onebeat import runtime
from onebeat.errors import Unavailable
from tests.alerts.stories import incident, is_firing, story

LOW = "select id as subject, credits from builders where credits < 5"


def configure(site, more="", name="low_credits", replace=True):
    table = f'[checks.{name}]\nevery = "1h"\nquery = "{LOW}"\ntitle = "{{credits}}"\n{more}'
    site.configure(table, replace=replace)


def readings(app, run, *balances):
    for balance in balances:
        app.set_credits({1: balance})
        run("low_credits")


def titles(receiver):
    return [alert["title"] for alert in receiver.alerts()]


def test_one_wrong_reading_is_not_sent_and_does_not_hold_the_real_one(site, app, run, receiver):
    configure(site, "failures = 2")
    readings(app, run, 0, 50, 3)
    assert not titles(receiver)
    readings(app, run, 2, 1)
    assert titles(receiver) == ["2"]


def test_a_builder_who_tops_up_leaves_the_list_and_the_daily_window_stands(
    site, app, run, receiver
):
    configure(site)
    readings(app, run, 3, 50)
    assert not is_firing("low_credits", 1)
    readings(app, run, 2)
    assert is_firing("low_credits", 1)
    assert story(receiver) == ["firing"]


def test_a_row_that_was_away_for_recover_after_is_sent_again(site, app, run, receiver):
    configure(site, 'recover_after = "1h"')
    readings(app, run, 3, 50, 2, 50)
    backdate = "update onebeat_incidents set ends_at = ends_at - 3600"
    runtime.current().ledger.write(lambda db: db.exec_driver_sql(backdate).close())
    readings(app, run, 1, 1)
    assert titles(receiver) == ["3", "1"]


def test_a_row_that_flaps_stays_firing(site, app, run, receiver):
    configure(site, "resolve = true")
    readings(app, run, *[3, 50] * 6, 3)
    assert story(receiver) == ["firing", "resolved", "firing", "resolved", "firing"]
    assert incident("low_credits", 1).recovers_at is None


def test_a_database_that_is_down_is_one_alert_for_all_its_checks(
    site, run, receiver, postgres_proxy
):
    site.configure(app_database_url=postgres_proxy.url)
    names = [f"check{n}" for n in range(5)]
    for name in names:
        more = 'severity = "P1"' * (name == "check3")
        site.configure(
            f'[checks.{name}]\nevery = "1h"\nquery = "select 1 as subject where false"\n{more}'
        )
    postgres_proxy.cut()
    for name in names:
        with contextlib.suppress(Unavailable):
            run(name)
    [only] = [each.json["data"] for each in receiver.requests]
    assert (only["subject"], only["severity"]) == ("app_database_url", "P1")
    assert all(name in only["body"] for name in names)

    postgres_proxy.resume()
    run("check0")
    assert [each.json["type"] for each in receiver.requests] == ["alert.firing", "alert.resolved"]
