"""When beat publishes a run again, and when it must not."""

import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from onebeat import runtime
from onebeat.claims import Claim
from onebeat.jobs import report, troubles
from onebeat.jobs.follow_up import Evidence, Step, decide
from onebeat.jobs.model import BARE, PLAIN, RETRYING, UNSAFE, WRAPPED, JobState, Pending
from tests.jobs.project import statuses
from tests.jobs.shop import HOUR
from tests.rig import wait_for

JOB = JobState("bill", "bill", "", PLAIN)
RUN = Pending("id", "bill", 100, 40, PLAIN, 100, form=WRAPPED, published_at=100)
BACKLOG = Evidence(Claim(None, None, None, 0), 0, True, 5, False, False)

times = st.integers(0, 400)
evidence = st.builds(
    Evidence,
    st.none() | st.builds(Claim, st.none() | times, st.none(), st.none(), times),
    *(times, st.booleans(), st.integers(0, 1), st.booleans(), st.booleans()),
)


@given(st.sampled_from([PLAIN, UNSAFE]), st.none() | times, evidence, times)
def test_a_bare_message_and_a_retry_are_never_published_again(mode, published_at, seen, now):
    run, job = RUN._replace(mode=mode, published_at=published_at), JOB._replace(mode=mode)
    assert decide(run._replace(form=BARE), job, seen, now) is not Step.PUBLISH
    assert decide(run._replace(state=RETRYING), job, seen, now) is not Step.PUBLISH


@pytest.mark.parametrize("sign", [{"queue_depth": 0}, {"wiped_at": 102}])
def test_a_sign_of_loss_brings_a_copy_at_once(sign):
    assert decide(RUN, JOB, BACKLOG, 104) is Step.WAIT
    assert decide(RUN, JOB, BACKLOG._replace(**sign), 104) is Step.PUBLISH


def test_a_day_in_a_backlog_brings_only_a_few_copies():
    run, copies = RUN, 0
    for now in range(100, 86_400, 30):
        if decide(run, JOB, BACKLOG, now) is Step.PUBLISH:
            run, copies = run._replace(published_at=now), copies + 1
    assert 5 < copies < 12


def copies_and_end(job):
    """Of a run whose every message a worker drops, as it does for a misspelt task."""
    run, copies = RUN._replace(note="no such task"), 0
    for now in range(103, 7200, 3):
        step = decide(run, job, BACKLOG._replace(queue_depth=0), now)
        if step is Step.PUBLISH:
            run, copies = run._replace(published_at=now), copies + 1
        elif step is not Step.WAIT:
            return copies, step.outcome
    return copies, None


def test_a_run_that_workers_drop_backs_off_and_ends_as_failed():
    copies, end = copies_and_end(JOB._replace(queued_due=RUN.due))
    assert 8 < copies < 16 and end == "failed"


def test_a_dropped_run_waits_for_a_later_one_to_find_a_worker():
    later = JOB._replace(queued_due=RUN.due + 20)
    assert copies_and_end(later) == (0, "failed")
    assert copies_and_end(later._replace(alive_until=102))[0] == 1


def test_with_the_broker_down_no_worker_is_blamed(shop, clock):
    shop.add("bill", HOUR)
    shop.start()
    clock.set(HOUR)
    shop.tick()
    shop.broker.kill()

    def cause():
        clock.set(HOUR + 400)
        shop.tick()
        return str(statuses()["bill"].error)

    wait_for(lambda: "cannot reach the broker" in cause())


def test_a_retry_that_nobody_saw_is_unknown():
    lost = decide(RUN._replace(state=RETRYING), JOB, BACKLOG._replace(queue_depth=0), 200)
    assert lost.outcome == "unknown"


def test_one_jobs_backlog_hides_no_other_overdue_job(shop, clock):
    shop.claiming_worker()
    shop.add("often", 60), shop.add("hourly", HOUR)
    shop.start()
    for minute in range(50, 61):
        clock.set(minute * 60)
        shop.tick()
    found = runtime.current().ledger.read(lambda db: troubles._late(db, clock.hour + 2 * HOUR, 3))
    assert {each.job.name for each in found} == {"often", "hourly"}


def test_no_query_of_the_watchdog_or_the_status_scans_a_table(shop, clock):
    shop.add("bill", HOUR)
    shop.start()
    clock.set(HOUR)
    shop.tick(), shop.stop()
    now = clock.hour + 3 * HOUR

    def plans(db):
        asked = []
        db.connection.driver_connection.set_trace_callback(asked.append)
        troubles.find(db, now), report.jobs(db, now, 30), report.runs(db, "bill"), report.runs(db)
        db.connection.driver_connection.set_trace_callback(None)
        return [
            (step[3], query)
            for query in asked
            for step in db.execute(sa.text("EXPLAIN QUERY PLAN " + query.replace(":", r"\:")))
        ]

    steps = runtime.current().ledger.read(plans)
    assert len(steps) > 15
    for step, query in steps:
        if step.startswith("SCAN onebeat") and "sightings" not in step:  # That has a row a queue.
            assert "INDEX" in step and "LIMIT" in query, (step, query)
        assert "TEMP B-TREE" not in step, (step, query)
