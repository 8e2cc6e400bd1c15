"""The strict client and the listing by ranges, and E2B's own SDK against the simulator."""

import json
import threading
import time
from datetime import UTC, datetime

import e2b
import pytest

from onebeat_ops.up.demo.simulator import Reply, error
from reconcile import listing
from reconcile.errors import PassFailed
from reconcile.providers import Deadline, ProviderError
from reconcile.providers.e2b import E2B

GOOD = {"sandboxID": "abc", "state": "running", "startedAt": "2027-01-02T09:30:00.123456789Z"}


def client(simulator, **settings) -> E2B:
    return E2B(**{"type": "e2b", "api_key": simulator.api_key, "url": simulator.url} | settings)


def read(simulator, splits=(), seconds=30, **settings):
    listed = {}
    listing.read(client(simulator, **settings), splits, Deadline(seconds), listed, lambda _: None)
    return listed


def states(listed):
    return {sandbox.id: sandbox.state for sandbox in listed.values()}


def fill(simulator, count, **options):
    return [simulator.start(age=count - n, **options) for n in range(count)]


def page(*items, **headers):
    return Reply(200, json.dumps(items).encode(), headers)


def sdk_list(simulator, **options):
    pages = e2b.Sandbox.list(api_key=simulator.api_key, api_url=simulator.url, **options)
    found = []
    while pages.has_next:
        found += pages.next_items()
    return found


def test_the_sdk_pages_through_the_simulator_in_both_orders(simulator):
    ids = fill(simulator, 250)
    simulator.pause(ids[7])
    assert [one.sandbox_id for one in sdk_list(simulator, order="asc")] == ids
    newest_first = sdk_list(simulator)
    assert [one.sandbox_id for one in newest_first] == ids[::-1]
    assert simulator.requests["list"] == 6
    assert {one.sandbox_id: (one.state, one.started_at.timestamp()) for one in newest_first} == {
        one.id: (one.state, one.started_at) for one in read(simulator).values()
    }


def test_the_sdk_and_the_client_filter_alike(simulator):
    metadata = {"env": "prod east+1/é"}
    ids = fill(simulator, 5, metadata=metadata)
    simulator.start(metadata={"env": "staging"})
    simulator.pause(ids[0])
    listed = read(simulator, metadata=metadata)
    since = datetime.fromtimestamp(listed[ids[2]].started_at, UTC)

    def sdk_ids(**query):
        found = sdk_list(simulator, order="asc", query=e2b.SandboxQuery(**query))
        return [one.sandbox_id for one in found]

    assert sdk_ids(metadata=metadata) == list(listed) == ids
    assert sdk_ids(metadata=metadata, started_after=since) == ids[2:]
    assert sdk_ids(state=[e2b.SandboxState.PAUSED]) == ids[:1]


def test_the_sdk_reads_a_sandbox_and_its_death(simulator):
    sandbox_id = simulator.start(state="paused")
    options = {"api_key": simulator.api_key, "api_url": simulator.url}
    assert e2b.Sandbox.get_info(sandbox_id, **options).state == "paused"
    assert client(simulator).find(sandbox_id, Deadline(30)).state == "paused"
    simulator.kill(sandbox_id)
    with pytest.raises(e2b.NotFoundException):
        e2b.Sandbox.get_info(sandbox_id, **options)
    assert client(simulator).find(sandbox_id, Deadline(30)) is None


@pytest.mark.parametrize(
    "reply",
    [
        Reply(204),
        Reply(200, b"{}"),
        Reply(200, b"null"),
        Reply(200, b'{"sandboxes": []}'),
        Reply(200, b"<html>Sign in</html>"),
        Reply(200, b'[{"sandboxID": "a'),
        Reply(302, headers={"Location": "/v3/sandboxes"}),
        error(404),
        page("abc"),
        page({"id": "abc", "state": "running", "startedAt": GOOD["startedAt"]}),
        page(GOOD | {"sandboxID": ""}),
        page(GOOD | {"state": None}),
        page(GOOD | {"startedAt": 1798882200}),
        page(GOOD | {"startedAt": "2027-01-02T09:30:00"}),
    ],
)
def test_anything_but_a_well_formed_page_fails_the_listing(simulator, reply):
    simulator.fail("list", reply)
    with pytest.raises(ProviderError):
        read(simulator)


def test_new_fields_and_nanoseconds_are_accepted(simulator):
    simulator.fail("list", page(GOOD | {"colour": "green"}))
    assert states(read(simulator)) == {"abc": "running"}


def test_a_listing_that_loops_fails(simulator):
    simulator.before = lambda *_: page(GOOD, **{"X-Next-Token": "again"})
    with pytest.raises(ProviderError, match="leads back"):
        read(simulator)


def test_a_server_that_ignores_the_order_is_not_trusted(simulator):
    simulator.fail("list", page(GOOD, GOOD | {"startedAt": "2027-01-01T00:00:00Z"}))
    with pytest.raises(ProviderError, match="order of start time"):
        read(simulator)


def test_passing_failures_are_retried_and_lasting_ones_are_named(simulator):
    fill(simulator, 3)
    for reply in (error(500), Reply(0), error(503)):
        simulator.fail("list", reply)
    assert len(read(simulator)) == 3
    simulator.fail("list", error(502), times=4)
    with pytest.raises(ProviderError, match="answered 502"):
        read(simulator)


def test_a_wrong_key_is_named_and_not_shown(simulator):
    with pytest.raises(ProviderError, match=r"401; check reconcile\.provider\.api_key") as caught:
        read(simulator, api_key="e2b_wrong")
    assert "e2b_wrong" not in str(caught.value)


def test_retry_after_is_obeyed_however_often_it_comes(simulator):
    fill(simulator, 1)
    times = []
    simulator.before = lambda *_: times.append(time.monotonic())
    simulator.fail("list", error(429, retry_after=1))
    simulator.fail("list", error(429, retry_after=0), times=5)
    assert len(read(simulator)) == 1
    assert times[1] - times[0] >= 1


def test_a_429_holds_back_the_other_requests_too(simulator):
    sandbox_id, e2b_client = simulator.start(), client(simulator)
    simulator.fail("get", error(429, retry_after=3600))
    for _ in range(2):
        with pytest.raises(ProviderError, match="asks for a pause"):
            e2b_client.find(sandbox_id, Deadline(30))
    assert simulator.requests["get"] == 1


def test_a_provider_that_hangs_fails_at_the_deadline(simulator):
    released = threading.Event()
    simulator.before = lambda *_: released.wait(60) and None
    with pytest.raises(PassFailed, match="within 0"):
        read(simulator, seconds=0.5)
    released.set()


@pytest.mark.parametrize("body", [b"<html>Not Found</html>", b"", b'{"error": "no route"}'])
def test_a_404_from_a_proxy_is_not_a_death(simulator, body):
    simulator.fail("get", Reply(404, body))
    with pytest.raises(ProviderError, match="404"):
        client(simulator).find("abc", Deadline(30))


def test_an_id_stays_inside_its_place_in_the_path(simulator):
    targets = []
    simulator.before = lambda route, target: targets.append(target)
    assert client(simulator).find("a/b?c #", Deadline(30)).state == "invalid id"
    assert targets == ["/sandboxes/a%2Fb%3Fc%20%23"]


def test_a_sandbox_that_resumes_during_the_listing_is_listed_as_running(simulator):
    ids = fill(simulator, 350, state="paused")

    def resume_on_second_page(route, target):
        if simulator.requests["list"] == 2:
            simulator.resume(ids[5])  # read already
            simulator.resume(ids[200])  # not read yet

    simulator.before = resume_on_second_page
    assert states(read(simulator)) == simulator.states()


@pytest.mark.parametrize("count", [999, 2000, 3001, 17_000])
def test_ranges_list_the_same_with_at_most_a_tenth_more_requests(simulator, count):
    fill(simulator, count)
    whole = read(simulator)
    pages = simulator.requests.pop("list")
    splits = listing.split(whole.values())
    assert len(splits) == min(max(count // 1000, 1), 16) - 1
    assert read(simulator, splits) == whole
    assert simulator.requests["list"] <= pages * 1.1


def test_ranges_are_read_side_by_side(simulator):
    fill(simulator, 30)
    all_asking = threading.Barrier(3, timeout=20)
    simulator.before = lambda *_: (all_asking.wait(), None)[1]
    assert len(read(simulator, [time.time() - 20, time.time() - 10])) == 30


def test_stale_splits_and_equal_start_times_lose_no_sandbox(simulator):
    for number, sandbox_id in enumerate(fill(simulator, 700)):
        simulator.change(sandbox_id, started_at=1_700_000_000.000001 + number % 3)
    splits = [5.0, 1_700_000_001.000001, 1_700_000_001.5, 1_900_000_000.0]
    assert states(read(simulator, splits)) == simulator.states()
