"""A resolve reaches those who got the firing, after it, and lets the next alert through."""

import time

import alerts
from alerts import Alert
from alerts.outbox import Outbox
from alerts.silences import Matcher
from alerts.store import silences
from onebeat import runtime
from tests.alerts.stories import silence, story
from tests.rig import Answer, Proxy, wait_for


def test_resolve_sends_once_and_the_next_alert_passes(any_site, receiver):
    any_site.activate()
    assert alerts.resolve("service_down", subject="api").status == "duplicate"
    fired = alerts.send("service_down", subject="api")
    resolved = alerts.resolve("service_down", subject="api")
    assert resolved.status == "accepted" and resolved.id != fired.id
    assert alerts.resolve("service_down", subject="api").status == "duplicate"
    assert alerts.send("service_down", subject="api").status == "accepted"
    wait_for(lambda: story(receiver) == ["firing", "resolved", "firing"])


def test_the_firing_never_follows_its_resolve(any_site, receiver):
    any_site.activate()
    receiver.script(500, 500)
    alerts.send("service_down", subject="api")
    alerts.resolve("service_down", subject="api")
    receiver.wait_for_alerts(1, type="alert.resolved")
    assert story(receiver) == ["firing", "resolved"]


def test_a_p0_follows_a_waiting_resolve_and_hurries_it(any_site, receiver, sql):
    any_site.activate()
    receiver.answer = Answer(500)
    alerts.send("service_down", subject="api")
    alerts.resolve("service_down", subject="api")
    put_off = (
        "update onebeat_deliveries set due_at = due_at + 3600 where failures > 0 and token is null"
    )
    wait_for(lambda: sql(put_off + " returning id"))
    receiver.answer = Answer()
    alerts.send("service_down", subject="api", severity="P0")
    wait_for(lambda: story(receiver) == ["firing", "resolved", "firing"])


def test_a_resolve_survives_a_restart_of_everything_and_the_windows_end(
    any_site, redis_server, receiver
):
    any_site.python('import alerts; alerts.send("service_down", subject="api", window=0.01)')
    redis_server.kill()
    redis_server.start()
    any_site.python('import alerts; alerts.resolve("service_down", subject="api")')
    assert story(receiver) == ["firing", "resolved"]


def test_with_no_subject_every_title_is_resolved_and_no_subject(site, receiver):
    site.activate()
    alerts.send_many(
        [Alert("a", title="x"), Alert("a", title="y" * 500), Alert("a", 1), Alert("ab")]
    )
    alerts.resolve("a")
    resolved = receiver.wait_for_alerts(2, type="alert.resolved")
    assert sorted(each["title"][0] for each in resolved) == ["x", "y"]
    assert alerts.send("a", 1).status == alerts.send("ab").status == "duplicate"


def test_a_silenced_key_is_still_resolved_where_it_was_sent(site, receiver, second):
    site.configure('[[routes]]\nseverity = "P1"\nchannels = "second"', default_channels=["ops"])
    site.activate()
    alerts.send("service_down", subject="api", severity="P1")
    second.wait_for_alerts(1)
    silence(Matcher("kind", "service_down"))
    alerts.resolve("service_down", subject="api")
    wait_for(lambda: story(second) == ["firing", "resolved"])
    assert not receiver.requests


def test_a_silence_opens_no_window_and_spares_a_p0_that_it_does_not_name(any_site, sql):
    any_site.activate()
    quiet = silence(Matcher("kind", "disk"), Matcher("team", "pay|web", regex=True))
    ours, theirs = Alert("disk", 1, labels={"team": "pay"}), Alert("disk", 2, labels={"team": "db"})
    outcomes = alerts.send_many([ours, ours, theirs, ours._replace(subject=3, severity="P0")])
    assert [each.status for each in outcomes] == ["silenced", "silenced", "accepted", "accepted"]
    assert sql("select times from onebeat_silenced") == [(2,)]

    silence(Matcher("severity", "p0"))
    assert alerts.send("disk", 4, severity="P0").status == "silenced"
    runtime.current().ledger.write(lambda db: silences.end(db, quiet.id, time.time() - 0.5))
    assert alerts.send_many([ours])[0].status == "accepted"


def test_a_repeat_that_a_stale_claim_dropped_is_raised_again(site, redis_server, receiver):
    site.activate()
    alerts.send("service_down", subject="api", severity="P1")
    with Proxy(redis_server.url) as partition:
        partition.cut()
        resolve = 'import alerts; alerts.resolve("service_down", subject="api")'
        site.python(resolve, env={"ONEBEAT_REDIS_URL": partition.url})
    assert alerts.send("service_down", subject="api").status == "duplicate"
    site.beat()
    wait_for(lambda: story(receiver) == ["firing", "resolved", "firing"])
    assert [each["severity"] for each in receiver.alerts()] == ["P1", "P2"]


def test_a_claim_that_a_snapshot_brings_back_is_freed_again(site, redis_server, receiver):
    site.beat()
    site.activate()
    alerts.send("service_down", subject="api")
    key = "onebeat:alert:12:service_down:api"
    snapshot = redis_server.client.hgetall(key)
    alerts.resolve("service_down", subject="api")

    redis_server.client.hset(key, mapping=snapshot)
    alerts.send("service_down", subject="api")
    redis_server.client.client_kill_filter(_type="normal")
    wait_for(lambda: story(receiver) == ["firing", "resolved", "firing"])


def test_a_failed_firing_is_not_retried_after_its_resolve(site, receiver, second, states):
    site.activate()
    receiver.script(410)
    alerts.send("service_down", subject="api")
    wait_for(lambda: "failed" in states())
    alerts.resolve("service_down", subject="api")
    assert runtime.current().part(Outbox).retry() == 0


def test_the_repeats_that_a_resolve_has_told_of_are_not_told_again(site, receiver):
    site.activate()
    alerts.send_many([Alert("a", 1)] * 3), alerts.resolve("a", 1), alerts.send("a", 1)
    wait_for(lambda: len(story(receiver)) == 3)
    assert [each.json["data"].get("repeats") for each in receiver.accepted] == [None, 2, None]
