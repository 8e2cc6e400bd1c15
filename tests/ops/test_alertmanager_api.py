"""Alertmanager's API, as a service in another language would use it."""

import asyncio
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from alerts.incidents import Source
from onebeat_ops.web.alertmanager.sightings import Sightings
from onebeat_ops.web.alertmanager.wire import labels_of, subject_of
from onebeat_ops.web.batching import Batcher
from tests.ops.serving import Server, posted, stamp
from tests.rig import holds_for

RESOLVED = "alert.resolved"


@pytest.fixture
def server(site):
    site.configure('[kinds.Brief]\nwindow = "1s"\n[kinds.Grave]\nseverity = "P0"')
    return Server(site)


def firing(server, query=""):
    return [one["labels"] for one in server.ask("GET", f"/api/v2/alerts{query}").json()]


def test_a_posted_alert_arrives_with_its_labels_and_words(server, receiver):
    notes = {"summary": "Disk at 97%", "description": "Free some.", "runbook": "See the wiki"}
    alert = posted("DiskFull", annotations=notes, mount="/var", host="db 1", severity="critical")
    assert server.post(alert | {"generatorURL": "https://example.com/graph"}).status == 200
    [got] = receiver.wait_for_alerts()
    assert (got["kind"], got["severity"], got["title"]) == ("DiskFull", "P1", "Disk at 97%")
    assert got["subject"] == 'host="db 1",mount=/var,severity=critical'
    assert got["body"] == "Free some.\nrunbook: See the wiki\nhttps://example.com/graph"
    assert got["labels"] == {"host": "db 1", "mount": "/var", "severity": "critical"}
    assert firing(server) == [alert["labels"]]

    server.post(posted("Grave", severity="warning"), posted("Grave", severity="p3"))
    severities = {a["subject"]: a["severity"] for a in receiver.wait_for_alerts(2, "Grave")}
    assert severities == {"severity=warning": "P0", "severity=p3": "P3"}


def test_with_no_other_label_a_changing_summary_is_still_one_alert(server):
    assert server.post(posted("Lag", annotations={"summary": "5 s"})).json() == {"accepted": 1}
    assert server.post(posted("Lag", annotations={"summary": "9 s"})).json() == {"duplicate": 1}
    assert server.post(posted("Lag", end=time.time())).json() == {"resolved": 1}


@pytest.mark.parametrize("severity", ["P0", "P2"])
def test_a_repeated_resolve_does_not_end_a_newer_firing(any_site, receiver, severity):
    server, now = Server(any_site), time.time()
    first = posted("Down", now - 60, severity=severity)
    resolve = posted("Down", now - 60, now - 30, severity=severity)
    second = posted("Down", now - 10, severity=severity)
    steps = [first, first, resolve, first, second, resolve, second]
    assert [list(server.post(step).json()) for step in steps] == [
        ["accepted"], ["duplicate"], ["resolved"], ["duplicate"],
        ["accepted"], ["duplicate"], ["duplicate"],
    ]  # fmt: skip
    assert len(firing(server)) == 1
    receiver.wait_for_alerts(2)
    assert [r.json["type"] for r in receiver.accepted] == ["alert.firing", RESOLVED, "alert.firing"]


def test_a_p0_event_that_reaches_two_replicas_at_once_is_accepted_once(any_site):
    servers = [server.wait() for server in [Server(any_site, wait=False) for _ in range(2)]]
    with ThreadPoolExecutor(2) as pool:
        for number in range(20):
            event = posted("Fire", time.time(), severity="P0", floor=str(number))
            replies = pool.map(Server.post, servers, [event, event])
            assert sorted(list(reply.json()) for reply in replies) == [["accepted"], ["duplicate"]]


def test_a_keys_order_within_one_request_is_kept(server, receiver):
    now = time.time()
    steps = [posted("Flap", now - 9), posted("Flap", now - 9, now - 6), posted("Flap", now - 3)]
    assert server.post(*steps).json() == {"accepted": 2, "resolved": 1}
    assert firing(server) == [{"alertname": "Flap"}]


def test_an_event_that_outlasts_its_window_is_sent_once_and_stays_firing(any_site):
    any_site.configure('[kinds.Brief]\nwindow = "0.2s"')
    server = Server(any_site)
    event = posted("Brief", time.time(), time.time() + 240)
    assert server.post(event).json() == {"accepted": 1}
    holds_for(lambda: firing(server) == [{"alertname": "Brief"}], 0.5, "it is firing")
    assert server.post(event).json() == {"duplicate": 1}


def test_valid_alerts_are_taken_beside_invalid_ones(server, receiver):
    bad = [{"labels": {}}, 7, posted("Late") | {"endsAt": "soon"}, posted("Back", 2e9, 1e9)]
    reply = server.post(bad[0], posted("Good", text="nul \0 and \ud800"), *bad[1:])
    assert reply.status == 400
    assert reply.json().startswith("4 invalid, 1 taken. alert 0: labels: at least one is needed")
    assert "alert 3: endsAt: " in reply.json()
    assert [alert["kind"] for alert in receiver.wait_for_alerts()] == ["Good"]
    for body in ("", "{", "{}", "[" * 100_000, b"\xff"):
        assert server.ask("POST", "/api/v2/alerts", body=body).status == 400
    for query in ("filter=nonsense", "filter=a=~(", "receiver=("):
        assert server.ask("GET", f"/api/v2/alerts?{query}").status == 400


def test_with_redis_dead_an_alert_goes_and_a_p0_event_goes_once(server, redis_server, receiver):
    redis_server.kill()
    event = posted("Grave", time.time())
    assert server.post(event, posted("Plain")).json() == {"accepted": 2}
    assert server.post(event).json() == {"duplicate": 1}
    assert sorted(alert["kind"] for alert in receiver.wait_for_alerts(2)) == ["Grave", "Plain"]


def test_what_is_neither_recorded_nor_sent_is_not_answered_200(
    site, postgres_proxy, redis_server, receiver
):
    site.configure(database_url=postgres_proxy.url)
    server = Server(site)
    postgres_proxy.cut()
    assert server.post(posted("Sent")).status == 200
    receiver.wait_for_alerts(1, "Sent")
    assert server.post(posted("Sent", end=time.time() - 1)).status == 503
    redis_server.kill()
    receiver.stop()
    assert server.post(posted("Lost")).status == 503
    assert server.ask("GET", "/api/v2/silences").status == 503


def test_without_the_ledger_what_has_long_been_firing_is_not_sent_again(
    site, postgres_proxy, receiver
):
    site.configure('[kinds.Old]\nwindow = "0.1s"', database_url=postgres_proxy.url)
    server, began = Server(site), time.time()

    def post(name, lasts=16, **labels):
        return server.post(posted(name, began, time.time() + lasts, **labels)).json()

    post("Old"), post("Old", severity="P0"), post("Old", lasts=2, rule="deleted")
    receiver.wait_for_alerts(3)
    time.sleep(2.5)
    postgres_proxy.cut()
    for _ in range(2):
        assert post("Old") == post("Old", severity="P0") == {"duplicate": 1}
    assert post("New") == post("Old", rule="deleted") == {"accepted": 1}


def test_a_silence_that_makes_no_sense_is_refused_with_the_cause(server):
    good = {"matchers": [{"name": "job", "value": "api"}], "comment": "Deploy"}
    good |= {"endsAt": stamp(time.time() + 60)}
    for change, status, words in [
        ({"endsAt": stamp(time.time() - 60)}, 400, "must be in the future"),
        ({"matchers": []}, 400, "1 to 100 conditions"),
        ({"matchers": [{"name": "job", "value": "(", "isRegex": True}]}, 400, "regular expression"),
        ({"matchers": [{"name": "job", "value": ".*", "isRegex": True}]}, 400, "empty string"),
        ({"matchers": [{"name": "job"}]}, 400, "matchers.0.value"),
        ({"id": "unknown"}, 404, "no silence"),
    ]:
        reply = server.ask("POST", "/api/v2/silences", good | change)
        assert (reply.status, words in reply.json()) == (status, True)
    assert server.ask("GET", "/api/v2/silences").json() == []
    for_ever = good | {"endsAt": "9999-12-31T23:59:59-05:00"}
    assert server.ask("POST", "/api/v2/silences", for_ever).status == 200
    assert server.ask("GET", "/api/v2/silences").json()[0]["endsAt"].startswith("9999")
    assert server.ask("GET", "/").status == 200


_TEXT = st.text(st.sampled_from('ab,="\\ \né'), min_size=1, max_size=5)


@given(st.dictionaries(_TEXT, _TEXT, max_size=4))
def test_different_labels_never_share_a_subject(labels):
    assert labels_of(subject_of(labels)) == labels


def test_posts_that_share_a_batch_each_get_their_own_answer(server, receiver):
    def post(number):
        new = [posted("Many", time.time() * (n % 2), n=f"{number}.{n}") for n in range(number % 4)]
        return server.post(*new, posted("Shared"), *[{}] * (number % 3 == 0))

    server.post(posted("Shared"))
    with ThreadPoolExecutor(16) as pool:
        for number, reply in enumerate(pool.map(post, range(96))):
            if number % 3 == 0:
                assert reply.json().startswith(f"1 invalid, {number % 4 + 1} taken")
            else:
                assert Counter(reply.json()) == Counter(accepted=number % 4, duplicate=1)
    assert len(receiver.wait_for_alerts(144, "Many")) == 144


def test_a_batch_that_hangs_does_not_hold_up_the_next():
    released = threading.Event()

    def work(items):
        batches.append(items)
        return [1 / 0 if item == "bad" else item != "slow" or released.wait(30) for item in items]

    async def callers():
        batcher = Batcher(work, largest=10)
        slow, together = batcher.submit("slow", 99), [batcher.submit(name, 5) for name in "abc"]
        assert await asyncio.gather(*together) == [True] * 3 and not slow.done()
        with pytest.raises(ZeroDivisionError):
            await batcher.submit("bad", 1)
        released.set()
        assert await slow

    batches = []
    asyncio.run(callers())
    assert sorted(batches) == [["a", "b"], ["bad"], ["c"], ["slow"]]


@given(st.lists(st.tuples(st.floats(0, 8), st.sampled_from([4, 240, 240]), st.integers(1, 2))))
def test_the_ledger_hears_of_few_repeats_and_never_ends_an_alert_early(posts):
    sightings, stored, now, writes = Sightings(), {}, 1000.0, []
    with mock.patch("alerts.pipeline.outbox") as outbox:
        outbox().observe = lambda firing: (stored.update(firing), writes.append(now))
        for pause, vouched_for, starts_at in posts:
            now += pause
            firing = {"key": Source("prometheus", starts_at, now + vouched_for)}
            for news in sightings.news(firing, now):
                sightings.record(news, now)
            assert stored["key"].starts_at == starts_at and now - writes[-1] <= 5
            assert 0 <= stored["key"].expires_at - (now + vouched_for) <= 10
            assert sightings.news(firing, now + 0.1) == ({}, {})
