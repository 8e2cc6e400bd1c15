"""A deploy that changes the arguments of a meter's entry."""

import pytest

import onebeat
from onebeat import runtime
from onebeat.jobs import control
from tests.jobs.shop import HOUR


@pytest.fixture
def deploy(any_site, shop):
    def deploy(**entries):
        shop.stop(), shop.entries.clear()
        for name, batch in entries.items():
            shop.add(name, HOUR, task="meter", args=[batch])
        shop.start()

    return deploy


@pytest.fixture
def bill(shop, clock):
    """The spans, in hours, that calls with these arguments get at this hour."""

    def meter(batch):
        window = onebeat.current_window()
        return window.start.hour, window.end.hour

    task = shop.window_task(meter, safe=False, window="1h")

    def bill(hour, *batches):
        clock.set(hour * HOUR + 1)
        return [task(batch).get("result") for batch in batches]

    return bill


def test_old_and_new_arguments_share_the_windows_without_gap_or_overlap(deploy, bill):
    deploy(meter=100)
    assert bill(1, 100) == [(0, 1)]
    deploy(meter=200)
    assert bill(4, 200, 100) == [(1, 4), None]
    assert bill(5, 100, 200) == [(4, 5), None]
    deploy(meter=300)
    assert bill(6, 300, 200, 100) == [(5, 6), None, None]
    deploy(renamed=300)
    assert bill(7, 200, 300) == [(6, 7), None]
    deploy(meter=100)
    assert bill(9, 100, 300) == [(7, 9), None]


def test_entries_of_one_schedule_never_share_their_windows(deploy, bill):
    deploy(first="a")
    assert bill(1, "a") == [(0, 1)]
    deploy(first="b", second="a")
    assert bill(2, "b", "a") == [(1, 2)] * 2
    deploy(first="c", second="a")
    deploy(first="d", second="a")
    assert bill(3, "d", "a") == [(2, 3)] * 2
    deploy(first="d", second="a", third="c")
    assert all(bill(4, "a", "c", "d"))
    deploy(first="d", second="b", third="c")
    assert all(bill(5, "b", "c", "d"))


def test_a_pause_outlasts_the_change(deploy, bill):
    deploy(meter=100)
    runtime.current().ledger.write(lambda db: control.pause(db, "meter"))
    deploy(meter=200)
    assert bill(1, 200) == [None]
