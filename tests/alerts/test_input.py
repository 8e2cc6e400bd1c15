"""Keys, limits and routes: what callers pass is either sent or refused by name."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import alerts
from alerts import Alert, text
from alerts.alert import MOST_LABELS, key_of, key_range
from onebeat import SettingsError

kinds = st.text("ab:#~1", min_size=1, max_size=3)
subjects = st.text("ab:#~1\n", max_size=3)


@given(kinds, subjects, subjects, kinds, subjects, subjects)
def test_no_two_alerts_share_a_key(kind, subject, title, kind2, subject2, title2):
    same = (kind, subject, "" if subject else title) == (
        kind2,
        subject2,
        "" if subject2 else title2,
    )
    assert (key_of(kind, subject, title) == key_of(kind2, subject2, title2)) == same
    first, last = key_range(kind)
    assert (first <= key_of(kind2, subject2, title2) < last) == (kind == kind2)


def test_the_key_is_kind_and_subject():
    assert key_of("a", 42, "3 left") == key_of("a", "42", "2 left")
    assert key_of("a:b", "c") != key_of("a", "b:c")
    assert key_of("a", 0) != key_of("a", None)


def test_long_and_unencodable_text_is_still_sent(any_site, receiver):
    any_site.activate()
    long, odd = "x" * 100_000, "nul\0 lone\ud800 emoji😀"
    labels = {f"{odd}{n}": long for n in range(500)}
    batch = [
        Alert("a", long + "1", long, long, labels=labels),
        Alert("a", long + "2"),
        Alert("b", odd, odd, odd),
    ]
    assert [each.status for each in alerts.send_many(batch)] == ["accepted"] * 3
    assert [each.status for each in alerts.send_many(batch)] == ["duplicate"] * 3

    sent = receiver.wait_for_alerts(3)
    assert receiver.alerts("b")[0]["title"] == "nul? lone? emoji😀"
    big = max(sent, key=lambda each: len(each["body"]))
    sizes = [len(big[part]) for part in ("subject", "title", "body", "labels")]
    assert sizes == [text.SUBJECT, text.TITLE, text.BODY, MOST_LABELS]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"kind": ""}, "a kind must be"),
        ({"kind": None}, "a kind must be"),
        ({"kind": "a", "severity": "urgent"}, "'urgent' is not a severity"),
        ({"kind": "a", "window": "soon"}, "'soon' is not a duration"),
        ({"kind": "a", "window": float("nan")}, "a duration must be"),
        ({"kind": "a", "window": -1}, "a duration must be"),
        ({"kind": "a", "labels": ["x"]}, "labels must be a mapping"),
    ],
)
def test_a_bad_argument_is_named(site, arguments, words):
    site.activate()
    with pytest.raises((TypeError, ValueError), match=words):
        alerts.send(**arguments)


def test_one_bad_alert_loses_none_of_the_others(site, receiver):
    def dying_source():
        yield Alert("a", 3)
        raise OSError("the cursor broke")

    site.activate()
    with pytest.raises(ValueError, match="alert 1: 'P9' is not a severity"):
        alerts.send_many([Alert("a", 1), Alert("a", 9, severity="P9"), Alert("a", 2)])
    with pytest.raises(OSError, match="cursor"):
        alerts.send_many(dying_source())
    assert sorted(each["subject"] for each in receiver.wait_for_alerts(3)) == ["1", "2", "3"]


class Unprintable:
    def __str__(self):
        raise RuntimeError("the session is closed")


@pytest.mark.parametrize(
    "bad",
    [{"labels": {"user": Unprintable()}}, {"body": Unprintable()}, {"subject": Unprintable()}],
)
def test_a_value_whose_text_cannot_be_read_loses_none_of_the_others(site, receiver, bad):
    site.activate()
    with pytest.raises(ValueError, match=r"alert 1: .*RuntimeError: the session is closed"):
        alerts.send_many([Alert("a", 1), Alert("a", 9)._replace(**bad), Alert("a", 2)])
    assert sorted(each["subject"] for each in receiver.wait_for_alerts(2)) == ["1", "2"]


def test_an_id_used_twice_in_a_batch_is_one_event(any_site):
    any_site.activate()
    outcomes = alerts.send_many([Alert("a", 1, id="x"), Alert("a", 2, id="x"), Alert("b")])
    assert [each.status for each in outcomes] == ["accepted", "duplicate", "accepted"]


def test_an_alert_with_no_channel_is_a_mistake(site):
    site.configure(webhook_url=None)
    site.activate()
    with pytest.raises(SettingsError, match="channels: none is set"):
        alerts.send("a")


def test_routes_add_up_and_the_rest_goes_to_the_default(site, second, sql):
    site.configure(
        """
        [channels.log]
        type = "console"
        [[routes]]
        severity = ["P0", "P1"]
        channels = ["second"]
        [[routes]]
        kind = "billing_*"
        labels = { team = "pay" }
        channels = ["log", "second"]
        """,
        default_channels=["ops"],
    )
    site.activate()
    pay = {"team": "pay"}
    alerts.send_many([
        Alert("a", "severe", severity="P1"),
        Alert("billing_late", "both", severity="P1", labels=pay),
        Alert("billing_late", "unlabelled"),
    ])  # fmt: skip
    routed = sql(
        "select subject, channel from onebeat_deliveries join onebeat_alerts a on a.id = alert_id"
    )
    assert sorted(routed) == [
        ("both", "log"),
        ("both", "second"),
        ("severe", "second"),
        ("unlabelled", "ops"),
    ]


def test_importing_alerts_loads_no_store_and_no_celery(site):
    done = site.python("import alerts, sys; print(*sys.modules)")
    assert not {"celery", "kombu", "sqlalchemy", "redis", "urllib3"} & set(done.stdout.split())
