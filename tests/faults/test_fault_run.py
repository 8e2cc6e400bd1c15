"""The short fault run. `python -m tests.faults --long` is the same at length."""

import pytest

from tests.faults import plan, trial


@pytest.fixture(params=["sqlite", "postgres"])
def ledger(request):
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else None


def test_no_alert_is_lost_and_no_window_is_missed_or_run_twice(tmp_path, ledger):
    history = trial.run(tmp_path, ledger, seed=1, seconds=plan.SHORT)

    assert history.violations() == {}
    assert len(history.raises[plan.LOAD]) == plan.raises(plan.SHORT)
    assert sum(verdict.allowed for verdict in history.jobs().values()) > 0
    assert all(verdict.ran for job, verdict in history.jobs().items() if job.endswith("-5"))


def test_the_same_faults_make_the_plain_recipe_lose_alerts(tmp_path):
    verdict = trial.run_recipe(tmp_path, seed=1, seconds=plan.SHORT)
    assert 0 < len(verdict.lost) < verdict.outcomes.total() / 2


def test_with_no_faults_there_is_no_duplicate(tmp_path, ledger):
    history = trial.run(tmp_path, ledger, seed=1, seconds=int(plan.WINDOW) + 3, with_faults=False)

    verdict = history.alerts()
    assert history.violations() == {}
    assert verdict.delivered == verdict.outcomes["accepted"] > 100
    assert verdict.outcomes["duplicate"] > 1000
    assert not any(each.duplicates for each in history.all_alerts().values())
    assert set(history.alerts(kind=plan.TASK).outcomes) == {"queued"}
    assert history.alerts(kind=plan.QUIET).outcomes["silenced"]
    assert history.alerts("pager", plan.PAGE).delivered
    assert any(copy.digested for copy in history.copies["paced", plan.LOAD])
    assert all(any(c.resolved for c in history.copies[to, plan.STATE]) for to in plan.CHANNELS)


def test_the_long_run_is_long_enough_and_a_seed_decides_it():
    faults = plan.faults(7, plan.LONG)

    assert plan.raises(plan.LONG) >= 100_000
    assert sum(map(len, faults.values())) >= 200
    assert faults == plan.faults(7, plan.LONG) != plan.faults(8, plan.LONG)
