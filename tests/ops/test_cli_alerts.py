"""Raising, resolving, silencing and retrying alerts from the command line."""

import json
import time
from datetime import datetime, timedelta, timezone

import pytest

from tests.rig import Answer, free_port


def ask(site, *args, **options):
    return json.loads(site.onebeat(*args, "--json", **options).stdout)


def test_an_alert_is_sent_once_explained_and_resolved(any_site, receiver):
    site, which = any_site, ("disk", "--subject", "db1")
    more = "--title", "Disk full", "--severity", "p1", "--window", "2 hours", "--label", "a=b=c"
    first = ask(site, "send", *which, *more)
    assert first["outcome"] == "accepted"
    assert first["id"] in site.onebeat("send", *which).stdout
    [alert] = receiver.alerts()
    assert (alert["title"], alert["severity"], alert["labels"]) == ("Disk full", "P1", {"a": "b=c"})

    why = site.onebeat("why", *which).stdout
    assert "Firing." in why and "1 repeat held in its 2h window" in why and "delivered" in why
    status = site.onebeat("status").stdout
    assert "Firing: 1" in status and "delivered: ops" in status and "No beat is alive" in status

    assert "--subject" in site.onebeat("resolve", "disk").stdout
    assert site.onebeat("resolve", *which).stdout == "Resolved.\n"
    assert len(receiver.alerts(type="alert.resolved")) == 1
    _, resolved, fired = site.onebeat("history", "disk").stdout.splitlines()
    assert "resolved" in resolved and "P1" in fired
    assert [timeline["state"] for timeline in ask(site, "why", "disk")] == ["resolved"]


def test_why_says_so_when_nothing_was_raised(site):
    assert (
        "none was recorded in the last 30d" in site.onebeat("why", "disk", "--subject", "1").stdout
    )


def test_json_is_not_spoiled_by_a_console_channel(site):
    site.configure('[channels.console]\ntype = "console"', webhook_url=None)
    done = site.onebeat("send", "disk", "--json")
    assert json.loads(done.stdout)["outcome"] == "accepted" and "ALERT" in done.stderr


def test_with_redis_down_an_alert_goes_and_the_answers_say_what_they_lack(
    site, redis_server, receiver
):
    redis_server.kill()
    sent = site.onebeat("send", "disk", "--subject", "1")
    assert "Redis is unavailable" in sent.stderr and len(receiver.alerts()) == 1
    why = site.onebeat("why", "disk", "--subject", "1")
    assert "Redis was down" in why.stdout and "repeats may be missing" in why.stderr
    status = site.onebeat("status", check=False)
    assert status.returncode == 1
    assert "Unknown while Redis is down" in status.stdout and "Firing: 1" in status.stdout


def test_send_exits_1_when_the_alert_is_neither_held_nor_delivered(site, redis_server, receiver):
    site.configure(database_url=f"postgresql://127.0.0.1:{free_port()}/ledger")
    redis_server.kill()
    receiver.answer = Answer(410)
    done = site.onebeat("send", "disk", check=False)
    assert done.returncode == 1 and done.stdout.startswith("Failed")
    assert "Unknown while the ledger is down" in site.onebeat("status", check=False).stdout


def test_a_silence_holds_all_but_a_p0_until_it_is_ended(site, receiver):
    added = ask(site, "silence", "add", "--label", "team=db", "--for", "2h", "--reason", "moving")
    send = "send", "disk", "--label", "team=db", "--subject"
    assert "silenced" in site.onebeat(*send, "1").stdout
    site.onebeat(*send, "2", "--severity", "P0")
    assert [alert["subject"] for alert in receiver.alerts()] == ["2"]
    assert "moving" in site.onebeat("why", "disk", "--subject", "1").stdout
    assert "silenced" in site.onebeat("history").stdout
    assert "team=db" in site.onebeat("silence", "list").stdout

    site.onebeat("silence", "end", added["id"][:8])
    site.onebeat(*send, "1")
    assert [alert["subject"] for alert in receiver.alerts()] == ["2", "1"]
    assert ask(site, "silence", "list") == []
    assert len(ask(site, "silence", "list", "--all")) == 1


def test_a_silences_kind_may_have_stars_as_a_routes_may(site):
    site.onebeat("silence", "add", "billing.*", "--for", "1h", "--reason", "moving")
    outcomes = [ask(site, "send", kind)["outcome"] for kind in ("billing.late", "billings")]
    assert outcomes == ["silenced", "accepted"]


def test_a_silence_that_names_p0_holds_it_until_a_time_in_any_zone(site):
    end = datetime.now(timezone(timedelta(hours=9))) + timedelta(hours=1)
    options = "--severity", "p0", "--until", end.isoformat(), "--reason", "resizing"
    added = ask(site, "silence", "add", "disk", *options)
    assert added["ends_at"] == pytest.approx(time.time() + 3600, abs=60)
    assert ask(site, "send", "disk", "--severity", "P0")["outcome"] == "silenced"


def test_retry_delivers_what_had_failed(site, receiver):
    receiver.answer = Answer(410)
    sent = ask(site, "send", "disk", "--subject", "1")
    assert sent["id"] in site.onebeat("status").stdout.partition("Failed deliveries")[2]
    receiver.answer = Answer(200)
    assert ask(site, "retry", "--id", sent["id"]) == {"queued": 1}
    assert [alert["id"] for alert in receiver.alerts("disk")] == [sent["id"]]
    assert site.onebeat("retry", "--id", sent["id"]).stdout == "Nothing to retry.\n"


def test_an_acknowledgement_shows_in_status_why_history_and_the_report(site):
    which = "disk", "--subject", "1"
    site.onebeat("send", *which, "--severity", "P1")
    assert site.onebeat("ack", *which, "--by", "on-call").stdout == "Acknowledged.\n"
    assert "on-call has acknowledged it already" in site.onebeat("ack", *which).stdout
    assert "acknowledged by on-call" in site.onebeat("status").stdout
    assert "on-call" in site.onebeat("history", "--actions").stdout
    assert len(ask(site, "history", "--since", "1h")["alerts"]) == 2
    assert ask(site, "history", "--since", "0.01s")["alerts"] == []
    report = site.onebeat("report", "--since", "7d").stdout
    assert "disk" in report and "The median was" in report


def test_a_silence_may_start_later(site):
    start = (datetime.now(timezone(timedelta(hours=9))) + timedelta(hours=1)).isoformat()
    added = ask(site, "silence", "add", "disk", "--from", start, "--for", "2h", "--reason", "x")
    assert (
        added["ends_at"] == added["starts_at"] + 7200 == pytest.approx(time.time() + 10800, abs=60)
    )
    assert ask(site, "send", "disk")["outcome"] == "accepted"
