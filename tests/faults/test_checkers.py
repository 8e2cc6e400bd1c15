"""The checkers, shown made-up histories: each bad one beside the good one nearest to it."""

import pytest

from tests.faults import alert_checker, job_checker
from tests.faults.alert_checker import BOTH_STORES, CRASH, REDIS_OUT
from tests.faults.history import Copy, Fault, FaultLog, Raise, Run


def raised(title, at, status="accepted", severity="P2", subject="api"):
    return Raise(title, subject, severity, at, at + 0.01, status)


def copy(title, at, sender="worker-0", held=0):
    return Copy(title, sender, at, at + held)


def judge(raises, copies, *faults):
    return alert_checker.check(raises, copies, FaultLog([Fault(*each) for each in faults]), 10)


A, SENT_A = raised("a", 100), copy("a", 100.1)
EVERYTHING_OUT = [("redis", "killed", 0, 999), ("ledger", "hung", 0, 999)]


@pytest.mark.parametrize(
    ("raises", "copies", "broken"),
    [
        ([A], [SENT_A], None),
        ([A], [], "lost"),
        ([A, raised("b", 101)], [copy("b", 101)], "lost"),
        ([raised("a", 100, "queued")], [], "lost"),
        ([raised("a", 100, "unknown")], [], None),
        ([A, raised("b", 109, "duplicate")], [copy("a", 200)], None),
        ([A, raised("b", 111, "duplicate")], [copy("a", 200)], "uncovered"),
        ([A, raised("b", 99, "duplicate")], [SENT_A], "uncovered"),
        ([A, raised("b", 101, "duplicate", subject="db")], [SENT_A], "uncovered"),
        ([A, raised("b", 101, "duplicate", "P1")], [SENT_A], "uncovered"),
        ([raised("a", 100, "failed"), raised("b", 101, "duplicate")], [], "uncovered"),
        ([A._replace(severity="P0"), raised("b", 101, "duplicate", "P0")], [SENT_A], "uncovered"),
        ([A], [SENT_A, copy("z", 101)], "uncalled_for"),
        ([A, raised("b", 101, "duplicate")], [SENT_A, copy("b", 101)], "uncalled_for"),
    ],
)
def test_no_fault_excuses_a_loss(raises, copies, broken):
    assert list(judge(raises, copies, *EVERYTHING_OUT).violations) == ([broken] if broken else [])


def test_an_alert_may_fail_only_while_the_ledger_is_out():
    failed = [raised("a", 100, "failed")]
    assert judge(failed, [], ("ledger", "hung", 90, 96), ("redis", "hung", 99, 101)).refused
    assert not judge(failed, [], ("ledger", "hung", 99, 101)).violations


@pytest.mark.parametrize(
    ("first", "second", "duplicates"),
    [
        (A, raised("b", 109), 1),
        (A, raised("b", 100), 1),
        (A, raised("b", 110), 0),
        (A, raised("b", 101, subject="db"), 0),
        (A, raised("b", 101, severity="P1"), 0),
        (A._replace(severity="P1"), raised("b", 101), 1),
        (A._replace(severity="P1"), raised("b", 100.005), 0),
        (A._replace(severity="P0"), raised("b", 101, severity="P0"), 0),
    ],
)
def test_with_no_faults_every_duplicate_is_unexcused(first, second, duplicates):
    verdict = judge([first, second], [copy("a", 130), copy("b", 120)])
    assert len(verdict.unexcused) == verdict.duplicates == duplicates


@pytest.mark.parametrize(
    ("faults", "excuse"),
    [
        ([("redis", "hung", 104, 106)], REDIS_OUT),
        ([("redis", "killed", 99, 104)], None),
        ([("redis", "killed", 105.1, 109)], None),
        ([("redis", "wiped", 105, 105)], None),
        ([("ledger", "hung", 99, 109)], None),
        ([("channel", "fails", 99, 109)], None),
        ([("ledger", "hung", 104, 106), ("redis", "wiped", 102, 102)], BOTH_STORES),
        ([("ledger", "hung", 104, 106), ("redis", "wiped", 98, 98)], None),
        ([("ledger", "hung", 101, 103), ("redis", "wiped", 102, 102)], None),
        ([("worker-0", "killed", 100.2, 103)], None),
        ([("worker-0", "killed", 100.2, 103), ("ledger", "hung", 99, 101)], CRASH),
    ],
)
def test_what_excuses_a_second_raise_being_sent(faults, excuse):
    verdict = judge([A, raised("b", 105)], [SENT_A, copy("b", 105.1)], *faults)
    assert (verdict.duplicates, list(verdict.excused)) == (1, [excuse] if excuse else [])


@pytest.mark.parametrize(
    ("faults", "excuse"),
    [
        ([], None),
        ([("worker-0", "killed", 101, 105)], CRASH),
        ([("worker-0", "killed", 103, 105)], None),
        ([("worker-0", "killed", 99, 100)], None),
        ([("worker-1", "killed", 101, 105)], None),
        ([("redis", "killed", 99, 120)], None),
        ([("ledger", "cut off", 101, 111)], None),
        ([("ledger", "cut off", 101, 111), ("redis", "wiped", 105, 105)], BOTH_STORES),
    ],
)
def test_what_excuses_one_raise_being_sent_twice(faults, excuse):
    verdict = judge([A], [copy("a", 100.1, held=2), copy("a", 112, "worker-1")], *faults)
    assert (verdict.duplicates, list(verdict.excused)) == (1, [excuse] if excuse else [])


def test_one_crash_excuses_one_copy():
    copies = [SENT_A, copy("a", 112, "worker-1"), copy("a", 124, "worker-1")]
    verdict = judge([A], copies, ("worker-0", "killed", 100.2, 105))
    assert (verdict.duplicates, len(verdict.unexcused)) == (2, 1)


def test_a_repeat_sent_in_an_outage_neither_extends_a_window_nor_hides_the_next():
    raises = [A, raised("b", 105), raised("c", 111), raised("d", 112)]
    verdict = judge(raises, [copy(r.title, r.ended) for r in raises], ("redis", "hung", 104, 106))
    assert [(a.raised.title, b.raised.title) for a, b in verdict.unexcused] == [("c", "d")]


def test_of_repeats_sent_without_either_store_any_may_open_the_window():
    raises = [A, raised("b", 102), raised("c", 111), raised("d", 113)]
    copies = [copy(each.title, each.ended) for each in raises]
    outages = [("redis", "hung", 99, 103), ("redis", "hung", 110.5, 111.5)]
    assert judge(raises, copies, *outages).unexcused
    assert not judge(raises, copies, *outages, ("ledger", "hung", 99, 103)).unexcused


@pytest.mark.parametrize(
    ("severities", "ledger_out", "unexcused"),
    [
        ("P2 P2", False, 0),
        ("P2 P2 P2 P2", False, 2),
        ("P2 P2 P2 P2", True, 0),
        ("P2 P2 P1 P2", False, 0),
        ("P2 P2 P1 P2 P1", False, 1),
    ],
)
def test_without_redis_a_window_has_one_extra_copy_while_the_ledger_answers(
    severities, ledger_out, unexcused
):
    raises = [raised(str(n), 100 + n, severity=each) for n, each in enumerate(severities.split())]
    faults = [("redis", "hung", 100.5, 109), *[("ledger", "hung", 101.5, 109)] * ledger_out]
    verdict = judge(raises, [copy(each.title, each.ended) for each in raises], *faults)
    assert len(verdict.unexcused) == unexcused


@pytest.mark.parametrize(("times", "at", "lost"), [(3, 103, 0), (2, 103, 1), (3, 101.5, 1)])
def test_a_p0_is_delivered_by_the_count_in_a_later_message_of_its_key(times, at, lost):
    raises = [raised(title, 100 + n, severity="P0") for n, title in enumerate("abc")]
    assert len(judge(raises, [copy("a", at)._replace(times=times)]).lost) == lost


def run(due, began=None, process="worker-0", since=None, finished=True):
    began = due + 0.1 if began is None else began
    since = due - 10 if since is None else since
    return Run("job", since, due, process, began, began + 0.2 if finished else None)


def judge_safe(runs, *faults):
    log = FaultLog([Fault(*each) for each in faults])
    return job_checker.check_safe("job", runs, 10, log, 100, 130)


@pytest.mark.parametrize(
    ("runs", "twice"),
    [
        ([run(100), run(110)], False),
        ([run(100), run(120, since=100)], False),
        ([run(100, finished=False), run(100, 109, "worker-1")], True),
        ([run(100), run(110, since=90)], True),
    ],
)
def test_an_unsafe_job_is_never_given_the_same_time_twice(runs, twice):
    assert bool(job_checker.check_unsafe(runs, 10, 100, 130).twice) == twice


WORKERS_DEAD = [("worker-0", "killed", 105, 119), ("worker-1", "killed", 105, 119)]


@pytest.mark.parametrize(
    ("faults", "missed"),
    [
        ([], True),
        ([("ledger", "hung", 105, 125), ("redis", "killed", 105, 125)], True),
        ([("beat-0", "killed", 105, 125), ("worker-1", "killed", 105, 125)], True),
        ([("beat-0", "killed", 105, 125), ("beat-1", "killed", 105, 119)], False),
        ([("beat-0", "killed", 105, 125), ("beat-1", "killed", 105, 116)], True),
        (WORKERS_DEAD, False),
        ([*WORKERS_DEAD, ("redis", "killed", 112, 116)], True),
        ([("worker-1", "killed", 110.05, 112)], False),
        ([("worker-1", "killed", 113.5, 115)], True),
        ([("worker-1", "killed", 109, 112)], True),
        ([("worker-0", "killed", 100.2, 102)], True),
    ],
)
def test_what_excuses_a_safe_job_missing_a_window(faults, missed):
    assert judge_safe([run(100), run(120)], *faults).missed == ([("job", 110)] if missed else [])


@pytest.mark.parametrize(
    ("faults", "twice"),
    [
        ([], True),
        ([("redis", "wiped", 102, 102)], True),
        ([("worker-1", "killed", 100.2, 102)], True),
        ([("worker-0", "killed", 102, 103)], True),
        ([("worker-0", "killed", 100.2, 102)], False),
        ([("worker-0", "killed", 102, 103), ("ledger", "hung", 100.2, 103)], False),
        ([("worker-0", "killed", 104, 105), ("ledger", "hung", 100.2, 103)], True),
        ([("redis", "hung", 104, 106)], False),
        ([("redis", "wiped", 102, 102), ("ledger", "hung", 104, 106)], False),
    ],
)
def test_what_excuses_a_safe_job_running_twice(faults, twice):
    assert bool(judge_safe([run(100), run(100, 105, "worker-1")], *faults).twice) == twice
