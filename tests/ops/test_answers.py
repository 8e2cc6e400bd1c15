"""The read side, on SQLite and PostgreSQL."""

import sys
import time

import pytest
import sqlalchemy as sa

import alerts
from alerts import silences
from alerts.alert import key_of
from alerts.claims import count_repeats
from alerts.store import silences as stored_silences
from benchmarks.operations import fill
from onebeat import runtime
from onebeat.errors import Unavailable
from onebeat.presence import Presence
from onebeat_ops import answers
from tests.rig import Answer, wait_for


@pytest.fixture
def current(any_site):
    any_site.activate()
    return runtime.current()


def story(kind, subject, last):
    """The timeline, once its last event is `last`."""

    def ready():
        timeline = answers.timeline(runtime.current(), key_of(kind, subject))
        return timeline.events[-1].what == last and timeline

    return wait_for(ready)


def silence(current, kind, seconds=600):
    now = current.redis.fresh_now()
    new = silences.new([silences.Matcher("kind", kind)], "moving", "someone", now, now + seconds)
    current.ledger.write(lambda db: stored_silences.save(db, new))
    return new


def stop_counting_at(monkeypatch, module, name, most):
    monkeypatch.setattr(sys.modules[f"onebeat_ops.answers.{module}"], name, most)


def test_only_an_open_incident_is_firing_and_the_most_severe_comes_first(current):
    alerts.send("brief", 1, window=0.01)
    alerts.send("fixed", 1)
    alerts.resolve("fixed", 1)
    for subject, severity in enumerate(["P3", "P0", "P2", "P2"]):
        alerts.send("disk", subject, severity=severity, labels={"team": "storage"})
    wait_for(lambda: answers.firing(current).count == answers.Count(4))

    firing = answers.firing(current, limit=3)
    assert [(a.severity, a.subject) for a in firing.alerts] == [
        ("P0", "1"), ("P2", "3"), ("P2", "2"),
    ]  # fmt: skip
    assert firing.by_severity == {"P0": 1, "P1": 0, "P2": 2, "P3": 1}
    assert firing.alerts[0].labels == {"team": "storage"}


def test_a_repeat_is_counted_once_whether_redis_or_the_ledger_has_it(current):
    for _ in range(4):
        alerts.send("disk", 1)
    assert answers.firing(current).alerts[0].repeats == 3
    count_repeats(current)
    alerts.send("disk", 1)
    assert answers.firing(current).alerts[0].repeats == 4


def test_a_new_p0_is_listed_when_there_are_too_many_to_count(current, monkeypatch):
    stop_counting_at(monkeypatch, "firing", "MOST_COUNTED", 5)
    alerts.send_many(alerts.Alert("disk", subject) for subject in range(9))
    alerts.send("fire", 1, severity="P0", window="24h")
    firing = answers.firing(current, limit=3)
    assert [alert.kind for alert in firing.alerts] == ["fire", "disk", "disk"]
    assert str(firing.count) == "over 6"


def test_a_timeline_has_each_attempt_the_repeats_and_the_resolve(current, receiver):
    receiver.script(500)
    for _ in range(3):
        alerts.send("disk", "db1", "Disk full")
    firing = story("disk", "db1", "delivered")
    assert firing.state == "firing"
    assert firing.held_until == pytest.approx(time.time() + 900, abs=60)

    alerts.resolve("disk", "db1")
    timeline = story("disk", "db1", "delivered")
    assert [(event.what, event.channel) for event in timeline.events] == [
        ("accepted", None),
        ("attempt failed", "ops"),
        ("delivered", "ops"),
        ("resolved", None),
        ("delivered", "ops"),
    ]
    assert "2 repeats held" in timeline.events[0].detail and "500" in timeline.events[1].detail
    assert timeline.events[0].replica == current.replica
    assert (timeline.state, timeline.held_until) == ("resolved", None)
    assert answers.key_of_alert(current, timeline.alerts[0].id) == timeline.key
    assert answers.timeline(current, timeline.key, limit=1).has_earlier
    assert answers.timeline(current, key_of("disk", "other")) is None
    assert answers.timeline(current, "\0") is answers.key_of_alert(current, "\0") is None


def test_a_timeline_tells_who_was_not_told(site, receiver):
    site.configure('[channels.other]\ntype = "console"', default_channels=["ops"])
    site.activate()
    receiver.answer = Answer(429, {"Retry-After": "600"})
    alerts.send("disk", 1)
    summary = story("disk", 1, "waiting").summary
    assert "has not yet reached ops." in summary and "was not routed to other." in summary


def test_a_timeline_tells_that_an_alert_went_because_redis_was_down(current, redis_server):
    redis_server.kill()
    alerts.send("disk", 1)
    timeline = story("disk", 1, "delivered")
    assert "Redis was down" in timeline.events[0].detail
    assert not timeline.repeats_are_live


def test_a_timeline_names_the_silence_that_held_an_alert(current):
    held = silence(current, "disk")
    alerts.send("disk", 1)
    alerts.send("disk", 1)
    timeline = story("disk", 1, "silenced")
    assert timeline.state == "silenced"
    assert timeline.events[0].detail == f"2 raises held by silence {held.id}: moving"
    assert [(one.subject, one.times) for one in answers.silenced(current, "disk")] == [("1", 2)]
    assert answers.latest_keys(current, "disk", subjectless=False) == [timeline.key]

    current.ledger.write(lambda db: stored_silences.end(db, held.id, current.redis.now()))
    assert story("disk", 1, "silenced").state == "ended"


def test_what_waits_and_what_failed_are_told_apart(current, receiver):
    receiver.answer = Answer(410)
    lost = alerts.send("disk", 1)
    assert "could not be delivered to ops" in story("disk", 1, "failed").summary
    [failure] = [one for one in answers.failed(current).deliveries if one.kind == "disk"]
    assert (failure.alert_id, failure.channel, failure.failures) == (lost.id, "ops", 1)
    wait_for(lambda: answers.failed(current).count.number == 2)  # With the report of it.

    receiver.answer = Answer(429, {"Retry-After": "600"})
    alerts.send("disk", 2)
    [backlog] = wait_for(lambda: [one for one in answers.backlog(current) if one.error])
    assert (backlog.channel, backlog.waiting) == ("ops", answers.Count(1))
    assert "429" in backlog.error and backlog.since == pytest.approx(time.time(), abs=60)


def test_a_backlog_is_shown_for_a_channel_that_has_left_the_settings(any_site, monkeypatch):
    any_site.activate()
    fill(runtime.current(), 100)
    any_site.configure('[channels.new]\ntype = "console"', webhook_url=None)
    stop_counting_at(monkeypatch, "backlog", "MOST_COUNTED", 7)
    status = answers.status(runtime.current())
    waiting = {one.channel: str(one.waiting) for one in status.backlog}
    assert waiting == {"new": "0", "ops": "over 7"}
    assert "Alerts have waited over a minute for ops" in status.problems
    assert [one.subject for one in status.failed.deliveries[:2]] == ["92", "82"]


@pytest.mark.parametrize("recent", [10, 10_000])
def test_history_is_the_newest_of_its_kind_however_far_back(current, monkeypatch, recent):
    stop_counting_at(monkeypatch, "history", "_RECENT", recent)
    fill(current, 2001)

    def subjects(*which):
        return [alert.subject for alert in answers.history(current, *which, limit=3)]

    assert subjects() == ["2001", "2000", "1999"]
    assert subjects("low_credits") == ["2001", "1999", "1998"]
    assert subjects("service_down") == ["2000", "1000"]
    assert subjects("job_stuck") == ["200", "199", "198"]
    assert subjects("job_stuck", "20") == ["20"]
    assert subjects("job") == []


def test_the_work_of_an_answer_does_not_grow_with_the_ledger(site, tmp_path, monkeypatch):
    """Counted in SQLite's own steps, which no load on the machine changes."""
    others = ("paging", "MOST_SCANNED"), ("backlog", "MOST_FAILURES_COUNTED")
    for module, name in [("history", "_RECENT"), *others]:
        stop_counting_at(monkeypatch, module, name, 100)
    for module in ("firing", "backlog"):
        stop_counting_at(monkeypatch, module, "MOST_COUNTED", 100)

    def steps(size):
        site.configure(database_url=f"sqlite:///{tmp_path}/{size}.db")
        site.activate()
        current, counted = runtime.current(), []
        fill(current, size)
        sqlite = current.ledger.read(lambda db: db.connection.driver_connection)
        sqlite.set_progress_handler(lambda: counted.append(1), 100)
        assert answers.status(current).firing.alerts
        assert answers.timeline(current, key_of("service_down", 1000))
        assert answers.history(current) and answers.history(current, "low_credits")
        for state in ("firing", "closed", "all"):
            answers.search(current, answers.Search(state, text="nowhere"))
            answers.search(current, answers.Search(state, kind="low_credits"))
        for state in ("failed", "waiting", "held"):
            answers.undelivered(current, state, text="nowhere")
        return len(counted)

    assert steps(40_000) < 1.2 * steps(2_000)


def test_status_names_the_replicas_and_one_that_is_on_another_ledger(current, any_site):
    assert answers.status(current).problems == ["No worker is alive", "No beat is alive"]
    for role in ("worker", "beat", "sweep"):
        current.part(Presence).announce(role)
    wait_for(lambda: [r.alive for r in answers.replicas(current)] == [["beat", "sweep", "worker"]])
    assert answers.status(current).problems == []

    current.ledger.write(lambda db: db.execute(sa.text("update onebeat_identity set id = 'x'")))
    assert answers.status(current).problems == [f"{current.replica} uses another ledger"]


def test_an_app_with_only_the_scheduler_lacks_no_worker_but_runs_no_check(site):
    site.write("shop.py", "import celery; app = celery.Celery(broker='memory://')")
    site.beat("-S", "onebeat:Scheduler", app="shop")
    site.activate()
    wait_for(lambda: answers.replicas(runtime.current()))
    assert answers.status(runtime.current()).problems == []

    site.configure('[checks.api]\nevery = "1m"\nurl = "http://127.0.0.1:1"')
    [problem] = answers.status(runtime.current()).problems
    assert "onebeat.install(app)" in problem


def test_with_redis_down_status_still_has_the_ledgers_part(current, redis_server):
    alerts.send("disk", 1)
    redis_server.kill()
    status = answers.status(current)
    assert not status.redis.up and status.replicas is None
    assert status.problems == [status.redis.error]
    assert [alert.kind for alert in status.firing.alerts] == ["disk"]


def test_with_the_ledger_down_nothing_passes_for_empty(site, postgres_proxy):
    site.configure(database_url=postgres_proxy.url)
    site.activate()
    current = runtime.current()
    assert answers.status(current).ledger.up
    postgres_proxy.cut()
    status = answers.status(current)
    assert status.redis.up and status.replicas == [] and not status.ledger.up
    assert status.firing is status.jobs is status.backlog is status.failed is None
    with pytest.raises(Unavailable):
        answers.history(current)
