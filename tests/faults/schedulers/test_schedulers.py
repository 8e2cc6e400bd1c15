"""The short form of the schedulers' fault run, and its checkers on histories made by hand."""

import pytest

from tests.faults import job_checker
from tests.faults.history import Fault, FaultLog, Run
from tests.faults.schedulers import checker, plan, trial

KILL = Fault("worker-0", "killed", 110.3, 112)


def test_every_due_time_starts_once_through_faults_and_a_deploy(tmp_path, postgres_url):
    result = trial.run(tmp_path, postgres_url, 1, plan.SHORT, (plan.ONEBEAT,))
    assert result.violations() == {}, result.faults
    verdicts = result.plain[plan.ONEBEAT].values()
    assert sum(each.started for each in verdicts) > sum(each.due for each in verdicts) / 3
    assert all(each.started for each in result.stored.values())


def run(due, began=0.1, finished=True, since=None):
    began += due
    return Run("job", since or due - 10, due, "worker-0", began, began + 0.5 if finished else None)


def judge(kind, runs, *faults, published=(), raised=None, notices=()):
    job, runs = f"{kind}-10", [run(100), *runs, run(120)]
    notices = [checker.Notice(job, f"onebeat_job_{what}", *rest) for what, *rest in notices]
    return checker.check(
        *(job, {str(at): at for at in published}, [(str(each.due), each) for each in runs]),
        *(raised or {}, notices, FaultLog(faults), (100, 130)),
        aligned=True,
    ).violations.keys()


def test_the_checker_passes_what_is_promised():
    crash, told = run(110, finished=False), [("crashed", True, 125)]
    assert not judge("early", [run(110)])
    assert not judge("early", [], Fault("redis", "killed", 109, 119))
    assert not judge("early", [crash], KILL, notices=told)
    assert not judge("late", [crash, run(110, 12)], KILL, notices=told)


def test_the_checker_finds_each_broken_promise():
    crash, told = run(110, finished=False), [("crashed", True, 125)]
    assert judge("early", []) == {"missed"}
    assert judge("early", [], KILL, published=[110]) == {"lost"}
    assert judge("late", [run(110), run(110, 5)]) == {"twice"}
    assert judge("early", [crash, run(110, 12)], KILL, notices=told) == {"twice"}
    assert judge("late", [crash], KILL, notices=told) == {"unfinished"}
    earlier = [("failed", True, 90), ("failed", False, 100)]
    assert judge("failing", [crash], raised={110: 110.5}, notices=earlier) == {"unreported"}


@pytest.mark.parametrize(("since", "gaps"), [(100, 0), (110, 1)])
def test_the_checker_finds_a_gap_between_spans_and_counts_successes(since, gaps):
    log, last = FaultLog([]), run(120, since=since)
    assert len(job_checker.check_unsafe([run(100), last], 10, 100, 130, log).gaps) == gaps
    safe = job_checker.check_safe(
        "job", [run(100), run(110, finished=False), last], 10, log, 100, 130
    )
    assert (safe.ran, safe.succeeded, len(safe.gaps)) == (3, 2, gaps)
