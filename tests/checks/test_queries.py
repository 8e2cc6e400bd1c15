"""A query's rows are alerts, once each, and a query that fails is never a silent green."""

import re
import tracemalloc

import pytest
import sqlalchemy as sa

import alerts
from alerts import checks
from alerts.checks import CheckError, query
from alerts.store import tables
from onebeat import runtime
from onebeat.errors import SettingsError, Unavailable
from tests.rig import wait_for

FAILED = "onebeat_check_failed"
LOW = "select id as subject, email, credits from builders where credits < 5"


def configure(site, sql=LOW, more='title = "{email} has {credits} credits left"'):
    table = f'[checks.low_credits]\nevery = "1h"\nquery = """{sql}"""\n{more}'
    site.configure(table, replace=True)


def subjects(receiver, **which):
    return sorted(alert["subject"] for alert in receiver.alerts(**which))


def test_a_balance_that_moves_about_the_line_is_one_alert(site, app, run, receiver):
    configure(site)
    for balance in (4.9, 5.1, 4.9, 3):
        app.set_credits({1: balance, 2: 50})
        last = run("low_credits")
    assert [alert["title"] for alert in receiver.alerts()] == [
        "b1@example.com has 4.9 credits left"
    ]
    assert (last["rows"], last["duplicate"], len(receiver.requests)) == (1, 1, 1)


def test_a_null_balance_raises_nothing_and_a_decimal_is_exact(site, app, run, receiver):
    configure(site, more='title = "{credits}"')
    app.set_credits({1: None, 2: "4.999"})
    run("low_credits")
    assert [(alert["subject"], alert["title"]) for alert in receiver.alerts()] == [("2", "4.999")]


def test_columns_are_filled_in_as_plain_text(site, app, run, receiver):
    more = """
        title = "{{{EMAIL}}} 100%"
        body = "{credits:.2f} {absent:.2f}"
        labels = { owner = "{email}", team = "billing" }
        severity = "p1"
    """
    configure(site, "select id as subject, email, credits, null as absent from builders", more)
    app.execute("insert into builders values (1, '{credits} %s {0.__class__}', 1.5)")
    run("low_credits")
    [alert] = receiver.alerts()
    assert (alert["title"], alert["body"]) == ("{{credits} %s {0.__class__}} 100%", "1.50 NULL")
    assert alert["labels"] == {"owner": "{credits} %s {0.__class__}", "team": "billing"}
    assert alert["severity"] == "P1"


def test_without_a_title_the_columns_are_listed(site, app, run, receiver):
    configure(site, more="")
    app.set_credits({7: 2})
    run("low_credits")
    [alert] = receiver.alerts()
    assert (alert["title"], alert["body"]) == (
        "low_credits: 7",
        "email: b7@example.com\ncredits: 2",
    )


def test_a_row_sets_its_own_severity_and_a_rise_passes(site, app, run, receiver):
    level = "case when credits = 0 then 'p1' end as severity"
    configure(site, f"select id as subject, {level} from builders", "")
    for balance in (3, 0, 0):
        app.set_credits({1: balance})
        run("low_credits")
    assert [alert["severity"] for alert in receiver.alerts()] == ["P2", "P1"]


def test_a_subject_that_leaves_is_resolved_but_never_by_a_failure(site, app, run, receiver):
    configure(site, more="resolve = true")
    app.set_credits({1: 1, 2: 2})
    alerts.send("low_credits", title="not from a row")
    run("low_credits")

    app.execute("alter table builders rename column credits to balance")
    for _ in range(2):
        with pytest.raises(Unavailable, match="credits"):
            run("low_credits")
    [failure] = receiver.alerts(FAILED)
    assert failure["subject"] == "low_credits" and "credits" in failure["body"]
    assert not receiver.alerts(type="alert.resolved")

    app.execute("alter table builders rename column balance to credits")
    app.set_credits({1: 100})
    assert run("low_credits")["resolved"] == 1
    assert subjects(receiver, type="alert.resolved") == ["1"]
    assert subjects(receiver, kind=FAILED, type="alert.resolved") == ["low_credits"]

    app.set_credits({1: 1})
    run("low_credits")
    assert subjects(receiver) == ["", "1", "1", "2"]


def test_a_query_that_fails_half_way_resolves_nothing(site, app, run, receiver):
    overflow = "abs(-9223372036854775807 - cast(credits as bigint))"
    configure(site, f"select id as subject, {overflow} as n from builders", "resolve = true")
    app.set_credits({9000: 0})
    run("low_credits")
    app.set_credits(dict.fromkeys(range(1200), 0) | {1200: 1})
    with pytest.raises(Unavailable, match=r"overflow|out of range"):
        run("low_credits")
    assert subjects(receiver) == ["9000"] and not receiver.alerts(type="alert.resolved")


@pytest.mark.parametrize(
    ("row", "raised", "cause"),
    [("null, null", ["1"], "subject is NULL"), ("2, 'high'", ["1", "2"], "not a severity")],
)
def test_a_bad_row_fails_the_check_and_costs_no_other(site, app, run, receiver, row, raised, cause):
    configure(site, f"select 1 as subject, 'P3' as severity union all select {row}", "")
    with pytest.raises(CheckError, match=cause):
        run("low_credits")
    assert subjects(receiver) == raised and cause in receiver.alerts(FAILED)[0]["body"]


@pytest.mark.parametrize(
    ("sql", "more", "complaint"),
    [
        ("select id from builders", "", "query: the query has no column named subject"),
        (LOW, 'title = "{mail}"', "title: the query has no column named mail; its columns are"),
        (LOW, 'body = "{email.upper}"', "body: the query has no column named email.upper"),
        ("select 1 as subject, 2 as subject", "", "query: the query has more than one column"),
    ],
)
def test_a_missing_column_is_named_even_with_no_rows(site, app, run, sql, more, complaint):
    configure(site, sql, more)
    with pytest.raises(SettingsError, match=re.escape(f"checks.low_credits.{complaint}")):
        checks.verify(runtime.current().settings, "low_credits")


def test_a_preview_shows_the_first_rows_and_raises_nothing(site, app, run, redis_server):
    configure(site, LOW + " order by id")
    app.set_credits(dict.fromkeys(range(600), 1))
    found = checks.verify(runtime.current().settings, "low_credits")
    assert (found["rows"], len(found["alerts"])) == (600, 20)
    title = "b0@example.com has 1 credits left"
    assert found["alerts"][0] == {"kind": "low_credits", "subject": "0", "title": title}
    assert not redis_server.client.keys()


def test_the_transaction_ends_before_any_alert_is_raised(site, app, run, monkeypatch):
    def alter(_, batch):  # On either database, this would wait for a reader.
        app.execute(f"alter table builders add column c{batch[0].subject} integer")

    configure(site)
    app.set_credits(dict.fromkeys(range(1100), 1))
    monkeypatch.setattr(query.Findings, "add", alter)
    assert run("low_credits")["rows"] == 1100


def test_memory_does_not_grow_with_the_result(site, app, run):
    numbers = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 30000) "
    configure(site, numbers + f"select i as subject, '{'x' * 2000}' || i as wide from n", "")
    tracemalloc.start()
    rows = checks.verify(runtime.current().settings, "low_credits")["rows"]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert rows == 30000 and peak < 25 * 2**20  # The result is 60 MB.


def test_three_thousand_rows_are_recorded_and_digested_and_a_p0_does_not_wait(
    site, app, run, receiver, patient
):
    configure(site)
    site.configure(f'[channels.chat]\ntype = "slack"\nurl = "{receiver.url}"', webhook_url=None)
    app.set_credits(dict.fromkeys(range(3000), 1))
    assert run("low_credits", delivered=False)["accepted"] == 3000
    alerts.send("outage", title="Everything is down", severity="P0")

    def headlines():
        return [request.json["text"] for request in receiver.accepted]

    def told():
        digests = re.findall(r"digest: ([\d,]+) firing", " ".join(headlines()))
        singles = sum("credits left" in line for line in headlines())
        return singles + sum(int(count.replace(",", "")) for count in digests)

    wait_for(lambda: "[P0] Everything is down" in headlines(), 10, "the P0, by itself")
    wait_for(lambda: told() == 3000, 60, "every row, in a few messages")
    count = sa.select(sa.func.count()).where(tables.alerts.c.kind == "low_credits")
    assert runtime.current().ledger.read(lambda db: db.scalar(count)) == 3000
    assert len(receiver.requests) < 20
