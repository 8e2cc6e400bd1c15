"""The way of a job in one process, on real stores."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from onebeat import runtime
from onebeat.jobs import Job, control, current_window, model, rules, run, troubles
from onebeat.jobs.control import prune
from onebeat.jobs.running import as_result, new_token, run_once, ticket_for
from onebeat.jobs.schedules import Interval
from onebeat.jobs.stores import Stores
from tests.jobs.project import runs, statuses
from tests.rig import wait_for

HOUR = 3600


class Work:
    def __init__(self):
        self.spans, self.error = [], None
        self.gate = threading.Event()
        self.gate.set()

    def __call__(self):
        window = current_window()
        self.spans.append((window.start.timestamp(), window.end.timestamp()))
        self.gate.wait(30)
        if self.error:
            raise self.error
        return {"rows": 3}


@pytest.fixture
def work(site, clock):
    site.activate()
    return Work()


@pytest.fixture
def safe(work):
    return Job("tidy", Interval(HOUR), work)


@pytest.fixture
def unsafe(work):
    return Job("meter", Interval(HOUR), work, safe_to_repeat=False)


def run_window(job, woken_for=0):
    """As a message does, and not an operator."""
    start = model.Start(ticket_for(job)._replace(due=woken_for), new_token())
    return as_result(run_once(start, lambda attempt: attempt.perform(job)))


def reason(outcome):
    assert next(iter(outcome.items())) == ("outcome", "skipped")
    return outcome["reason"]


def test_many_at_once_make_one_run_and_finishing_does_not_free_the_window(any_site, safe, work):
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(lambda _: run(safe)["outcome"], range(8)))
    assert outcomes.count("ran") == len(work.spans) == 1
    assert reason(run(safe)) == rules.DONE


def test_a_run_is_in_the_ledger(any_site, safe, clock):
    outcome = run(safe)
    assert list(outcome) == ["outcome", "window", "rows"]
    [record] = runs()
    assert (record.job, record.window, record.outcome) == ("tidy", clock.hour, "succeeded")
    assert record.replica == runtime.current().replica
    assert record.duration >= 0 and record.figures == {"rows": 3}
    assert statuses()["tidy"].state == "ok"


@pytest.mark.parametrize("kind", ["safe", "unsafe"])
def test_a_wiped_redis_does_not_repeat_a_window(any_site, redis_server, kind, request):
    job = request.getfixturevalue(kind)
    run(job)
    redis_server.wipe()
    assert reason(run(job)) == rules.DONE


@pytest.mark.parametrize("wipe", [False, True])
def test_runs_do_not_overlap_even_by_force(safe, work, redis_server, clock, wipe):
    clock.set(HOUR - 2)
    work.gate.clear()
    with ThreadPoolExecutor() as pool:
        first = pool.submit(run, safe)
        wait_for(lambda: work.spans)
        if wipe:
            redis_server.wipe()
        clock.set(HOUR)
        try:
            assert reason(run(safe)) == reason(run(safe, force=True)) == rules.BUSY
        finally:
            work.gate.set()
        assert first.result()["outcome"] == "ran"
    assert run(safe)["outcome"] == "ran"


def test_force_repeats_a_safe_window_and_is_refused_for_an_unsafe_one(safe, unsafe, work):
    run(safe)
    assert run(safe, force=True)["outcome"] == "ran"
    assert work.spans[0] == work.spans[1]
    assert reason(run(safe)) == rules.DONE
    assert "refused" in reason(run(unsafe, force=True))


@pytest.mark.parametrize("fault", ["kill", "hang"])
def test_without_redis_a_safe_job_runs_and_another_waits(safe, unsafe, redis_server, fault):
    run(safe)
    getattr(redis_server, fault)()
    assert run(safe)["outcome"] == "ran"
    assert "Redis is unavailable" in reason(run(unsafe))


def test_without_redis_two_beats_still_make_one_run(safe, redis_server, clock):
    redis_server.kill()
    assert run_window(safe, woken_for=clock.hour)["outcome"] == "ran"
    assert reason(run_window(safe, woken_for=clock.hour)) == rules.DONE


def test_without_the_ledger_a_safe_job_runs_and_is_recorded_later(
    site, postgres_proxy, safe, unsafe
):
    site.configure(database_url=postgres_proxy.url)
    postgres_proxy.cut()
    assert run(safe)["outcome"] == "ran"
    assert reason(run(safe)) == rules.DONE
    assert "ledger is unavailable" in reason(run(unsafe))
    postgres_proxy.resume()
    wait_for(lambda: runtime.current().ledger.up and runs("tidy"))
    assert [record.outcome for record in runs("tidy")] == ["succeeded"]
    assert run(unsafe)["outcome"] == "ran"


def test_a_pause_outlasts_an_outage_of_the_ledger(site, postgres_proxy, safe):
    site.configure(database_url=postgres_proxy.url)
    runtime.current().part(Stores).note_paused({"tidy"})
    postgres_proxy.cut()
    assert reason(run(safe)) == rules.PAUSED


def test_a_failure_that_is_recorded_late_is_still_reported(site, postgres_proxy, unsafe, clock):
    def fail_without_the_ledger():
        postgres_proxy.cut()
        raise RuntimeError("half billed")

    site.configure(database_url=postgres_proxy.url)
    with pytest.raises(RuntimeError):
        run(replace(unsafe, work=fail_without_the_ledger))
    clock.set(HOUR + 60)
    postgres_proxy.resume()
    current = runtime.current()
    wait_for(lambda: current.ledger.up and runs("meter")[0].outcome == "failed")
    assert run(unsafe)["outcome"] == "ran"
    found = current.ledger.read(lambda db: troubles.find(db, current.redis.now()))
    assert [trouble.kind for trouble in found] == ["failed"]


def test_a_failed_safe_job_backs_off_longer_each_time(safe, work, clock):
    work.error = RuntimeError("no luck")
    for start, wait in [(100, 2), (200, 4), (300, 8)]:
        clock.set(start)
        with pytest.raises(RuntimeError):
            run_window(safe)
        clock.set(start + wait - 1)
        assert reason(run_window(safe)) == rules.BACKING_OFF
    assert statuses()["tidy"].error == "RuntimeError: no luck"
    work.error = None
    assert run(safe)["outcome"] == "ran"  # An operator who has mended it need not wait.
    assert len(set(work.spans)) == 1


def test_a_safe_jobs_span_starts_at_its_last_success(safe, work, clock, redis_server):
    run(safe)
    work.error = RuntimeError("no luck")
    for hour in (1, 2):
        clock.set(hour * HOUR + 1)
        with pytest.raises(RuntimeError):
            run(safe)
    status = statuses()["tidy"]
    assert (status.state, status.failures) == ("failing", 2)
    assert status.failing_since == pytest.approx(clock.hour + HOUR + 1, abs=30)
    assert "RuntimeError: no luck" in runs()[-1].traceback
    redis_server.wipe()
    work.error = None
    clock.set(3 * HOUR + 1)
    run(safe)
    assert work.spans[-1] == (clock.hour, clock.hour + 3 * HOUR)


def test_a_failed_unsafe_job_is_not_repeated(unsafe, work, redis_server):
    work.error = RuntimeError("no luck")
    with pytest.raises(RuntimeError):
        run(unsafe)
    assert reason(run(unsafe)) == rules.DONE
    redis_server.wipe()
    assert reason(run(unsafe)) == rules.DONE


def test_a_meters_spans_tile_across_outages_wipes_and_a_new_period(
    any_site, unsafe, work, clock, redis_server
):
    run(unsafe)
    clock.set(5 * HOUR + 1)
    redis_server.wipe()
    run(unsafe)
    clock.set(5 * HOUR + 700)
    run(replace(unsafe, schedule=Interval(600)))
    spans = [(start - clock.hour, end - clock.hour) for start, end in work.spans]
    assert spans == [(-HOUR, 0), (0, 5 * HOUR), (5 * HOUR, 5 * HOUR + 600)]


def test_spans_tile_on_machines_that_each_have_a_ledger(site, unsafe, work, clock, tmp_path):
    for hour, machine in [(0, "a"), (1, "b"), (4, "a")]:
        site.configure(database_url=f"sqlite:///{tmp_path / machine}.db")
        clock.set(hour * HOUR + 1)
        run(unsafe)
    assert [start for start, _ in work.spans[1:]] == [end for _, end in work.spans[:-1]]


def test_a_clock_that_steps_back_repeats_no_window(safe, work, clock, redis_server):
    minutely = replace(safe, schedule=Interval(60))
    for second in (61, 121, 61, 121, 181):
        clock.set(second)
        run(minutely)
        redis_server.wipe()
    assert [end - clock.hour for _, end in work.spans] == [60, 120, 180]


def test_a_run_that_hangs_is_ended_at_its_time_limit(safe):
    def hang():
        while True:
            try:  # noqa: SIM105
                time.sleep(0.01)
            except Exception:
                pass

    with pytest.raises(TimeoutError, match="time limit"):
        run(replace(safe, work=hang, time_limit=1))
    assert statuses()["tidy"].state == "timed out"
    assert run(safe)["outcome"] == "ran"


def test_a_paused_job_runs_only_by_force(safe, clock):
    ledger = runtime.current().ledger
    run(safe)
    clock.set(HOUR)
    assert ledger.write(lambda db: control.pause(db, "tidy")) == ["tidy"]
    assert reason(run(safe)) == rules.PAUSED
    assert run(safe, force=True)["outcome"] == "ran"
    ledger.write(lambda db: control.resume(db, "tidy", clock.hour))
    clock.set(2 * HOUR)
    assert run(safe)["outcome"] == "ran"
    with pytest.raises(LookupError, match="did you mean tidy"):
        ledger.write(lambda db: control.pause(db, "tidi"))


def test_pruning_removes_old_runs_and_reopens_no_window(any_site, unsafe, clock, redis_server):
    for hour in range(3):
        clock.set(hour * HOUR + 1)
        run(unsafe)
    ledger, before = runtime.current().ledger, clock.hour + 2 * HOUR + 60
    assert [ledger.write(lambda db: prune(db, before, 2)) for _ in range(3)] == [2, 1, 0]
    redis_server.wipe()
    assert reason(run(unsafe)) == rules.DONE
    ledger.write(lambda db: prune(db, before + HOUR, 2))
    assert statuses() == {}


def test_there_is_no_window_outside_a_job():
    with pytest.raises(RuntimeError, match="WindowTask"):
        current_window()


def test_importing_jobs_loads_neither_celery_nor_sqlalchemy(site):
    code = "import sys, onebeat.jobs; print({'celery', 'sqlalchemy'} & set(sys.modules))"
    assert site.python(code).stdout.strip() == "set()"
