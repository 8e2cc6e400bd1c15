"""Which troubles of jobs become alerts: one for each cause."""

import time

import pytest

from alerts import watchdog
from onebeat import runtime
from onebeat.errors import Unreachable, describe
from onebeat.jobs import records, rules, stored
from onebeat.jobs.model import FAILED, PLAIN, SUCCEEDED, JobState
from onebeat.jobs.schedules import Interval
from reconcile.errors import GuardStopped

KIND = "onebeat_job_failed"


@pytest.fixture
def look(receiver):
    """One look by the watchdog. Returns the subjects raised and resolved since the last."""
    seen = set()

    def look():
        current = runtime.current()
        current.part(watchdog.Watchdog)._watch_jobs()
        before, firing = set(seen), set(watchdog.firing_keys(KIND))
        seen.clear(), seen.update(key.partition(f"{KIND}:")[2] for key in firing)
        return sorted(seen - before), sorted(before - seen)

    return look


def end(names, task, outcome=FAILED, error="RuntimeError: the CRM is down", ago=60):
    at, daily = time.time() - ago, Interval(3650 * 86400).text
    new = [JobState(name, task, daily, PLAIN, name, at, source=stored.STORED) for name in names]

    def work(db):
        jobs = records.lock_or_add(db, new).values()
        after = [rules.ended(job._replace(queued_due=at), outcome, error, at, at) for job in jobs]
        # The watchdog has seen them, so only those that go on failing stand.
        after = [job if job.failures else job._replace(incident_at=None) for job in after]
        records.update(db, zip(jobs, after, strict=True))

    runtime.current().ledger.write(work)


def test_thousands_of_one_tasks_entries_are_one_alert_with_a_count(any_site, receiver, look):
    any_site.activate()
    many = [f"sync-{i}" for i in range(2500)]
    end(many[:2], "crm.sync", ago=1)
    assert look() == ([], [])  # It waits for the rest.
    end(["zeta"], "reports.send")
    end(many, "crm.sync", SUCCEEDED), end(many, "crm.sync")
    assert look() == (["crm.sync[*]", "zeta"], [])
    alerts = {alert["subject"]: alert for alert in receiver.wait_for_alerts(2, KIND)}
    assert alerts["crm.sync[*]"]["title"] == "2,500 entries of crm.sync failed"
    assert "the CRM is down" in alerts["crm.sync[*]"]["body"]

    end(many[2:], "crm.sync", SUCCEEDED)
    assert look() == ([], [])
    end(many[1:], "crm.sync", SUCCEEDED)
    assert look() == (["sync-0"], ["crm.sync[*]"])


def test_an_entrys_own_alert_stands_while_it_fails_among_thousands(site, look):
    site.activate()
    end(["zeta"], "crm.sync", ago=30)
    assert look() == (["zeta"], [])
    end([f"sync-{i}" for i in range(1500)], "crm.sync")
    assert look() == (["crm.sync[*]"], [])
    end(["zeta"], "crm.sync", SUCCEEDED)
    assert look() == ([], ["zeta"])


@pytest.mark.parametrize(
    "error", [Unreachable(f"{Unreachable.WORDS}: refused"), GuardStopped("9 of 10 are missing")]
)
def test_a_failure_whose_cause_has_an_alert_of_its_own_raises_no_other(site, look, error):
    site.activate()
    end(["reconcile.run"], "reconcile.run", error=describe(error))
    end(["other"], "other", error="GuardStopped: an error of the app's own")
    assert look() == (["other"], [])
    end(["reconcile.run"], "reconcile.run")
    assert look() == (["reconcile.run"], [])
    end(["reconcile.run"], "reconcile.run", error=describe(error))
    assert look() == ([], [])  # That is no recovery.
