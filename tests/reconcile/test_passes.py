"""Whole passes, on SQLite and PostgreSQL."""

import logging
from collections import Counter

import pytest

from onebeat import runtime
from onebeat_ops.up.demo.simulator import Reply, error
from reconcile import hosting, passes, records
from reconcile.errors import PassFailed
from reconcile.tables import changes, listings, missing
from tests.reconcile.world import PERIOD


def approve():
    return records.approve(runtime.current().ledger)


def raised(receiver, kind):
    """Each alert once: a test's jump of the clock may end a delivery's lease while it is sent."""
    return list({alert["id"]: alert for alert in receiver.wait_for_alerts(1, kind)}.values())


def outcomes(report):
    return [change.outcome for change in report.changes]


def test_a_pass_corrects_what_differs_and_audits_it(world):
    right = world.project()
    paused = world.project("running", "paused")
    resumed = world.project("paused", "running")
    assert world.run().summary() == {"rows": 3, "sandboxes": 3, "changed": 2}
    assert world.statuses() == {right: "running", paused: "paused", resumed: "running"}
    assert world.audit() == sorted(
        [(paused, "running", "paused", "written"), (resumed, "paused", "running", "written")]
    )
    assert world.run().changes == []
    assert world.provider.requests == {"listing": 2, "list": 2, "get": 2}


def test_a_sandbox_is_gone_only_after_two_404s_a_period_apart(world):
    dead = world.project(really="gone")
    assert outcomes(world.run()) == ["waiting"]
    assert outcomes(world.run(after=PERIOD / 2)) == ["waiting"]
    assert world.statuses() == {dead: "running"}
    assert outcomes(world.run(after=PERIOD / 2)) == ["written"]
    assert world.statuses() == {dead: "stopped"}


@pytest.mark.parametrize("seen", ["listed", "by id", "in a listing that then fails"])
def test_a_sighting_between_two_404s_starts_the_count_again(world, seen):
    world.projects(150)
    flapping = world.project(really="gone")
    world.run()
    world.provider.start(flapping, age=1000)
    world.provider.change(flapping, listed=seen != "by id")
    if seen.endswith("fails"):
        world.when("list", lambda: world.provider.fail("list", Reply(204)), nth=2)
        with pytest.raises(PassFailed):
            world.run()
    else:
        world.run()
    world.provider.kill(flapping)
    assert outcomes(world.run(after=PERIOD)) == ["waiting"]


def test_a_sandbox_that_is_in_no_listing_but_alive_is_never_gone(world):
    world.project()
    snapshotting = world.project()
    world.provider.change(snapshotting, listed=False)
    assert world.settle().changes == []
    assert world.statuses()[snapshotting] == "running"


@pytest.mark.parametrize("body", [b"{}", b'{"sandboxes": []}', b"[]"])
@pytest.mark.parametrize("count", [1, 30])
def test_a_listing_that_parses_as_empty_fails_the_pass(world, body, count):
    world.projects(count, "running", "paused")
    world.provider.before = lambda route, _: Reply(200, body) if route == "list" else None
    for _ in range(2):
        with pytest.raises(PassFailed):
            world.run(after=PERIOD)
    assert set(world.statuses().values()) == {"running"}


def test_no_row_is_written_from_half_a_listing(world):
    world.projects(150, "running", "paused")
    world.when("list", lambda: world.provider.fail("list", error(500), times=4), nth=2)
    with pytest.raises(PassFailed, match="500"):
        world.run()
    assert set(world.statuses().values()) == {"running"}


def test_a_resume_between_the_listing_and_the_write_stands(world):
    sandbox = world.project("running", "paused")

    def resume():
        world.provider.resume(sandbox)
        world.sql("update projects set status = 'running'")

    world.when("get", resume)
    assert world.run().changes == []
    assert world.statuses() == {sandbox: "running"}


@pytest.mark.parametrize(
    "write",
    ["status = 'resuming'", "sandbox_id = 'another'", "version = version + 1", "deleted = true"],
)
def test_a_row_that_changed_since_it_was_read_is_not_written(world, write):
    world.use_version(where="not deleted")
    sandbox = world.project("running", "paused")
    left_by_user = []
    statement = f"update projects set {write} returning *"
    world.when("get", lambda: left_by_user.extend(world.sql(statement)))
    assert world.run().summary()["conflict"] == 1
    assert world.sql("select * from projects") == left_by_user
    assert world.audit() == [(sandbox, "running", "paused", "conflict")]


def test_a_new_sandbox_whose_row_is_not_committed_is_no_orphan(world):
    world.provider.start(age=1)
    resumed_from_archive = world.provider.start(age=3600)
    world.when("list", lambda: world.add_rows([resumed_from_archive]))
    assert world.run().orphans == []


def test_an_old_sandbox_with_no_row_is_reported_once_and_left_alive(world, receiver):
    orphan = world.provider.start(age=3600)
    world.project("provisioning", age=3600)
    assert world.run().orphans == world.run().orphans == [orphan]
    assert orphan in world.provider.states()
    world.add_rows([orphan])
    assert world.run().orphans == []
    receiver.wait_for_alerts(1, "onebeat_reconcile_orphans", "alert.resolved")
    assert [alert["body"] for alert in receiver.alerts("onebeat_reconcile_orphans")] == [orphan]


def test_an_unknown_state_or_a_failed_lookup_skips_only_that_sandbox(world, receiver):
    odd = world.project("running", "hibernating")
    broken, fine = world.projects(2, "running", "paused")
    world.add_rows(["Not An Id"])
    world.provider.before = lambda route, target: error(500) if broken in target else None
    assert world.settle().skipped == {
        odd: "the provider says 'hibernating'",
        "Not An Id": "the provider says 'invalid id'",
        broken: "E2B answered 500",
    }
    assert [name for name, status in world.statuses().items() if status != "running"] == [fine]
    [alert] = raised(receiver, "onebeat_reconcile_skipped")
    assert "hibernating" in alert["body"]


def test_a_pass_gives_up_when_every_lookup_fails(sqlite_world):
    world = sqlite_world
    world.projects(300, "running", "paused")
    world.provider.before = lambda route, _: error(401) if route == "get" else None
    with pytest.raises(PassFailed, match="401"):
        world.run()
    assert world.provider.requests["get"] < 100


def test_a_mass_loss_stops_the_pass_until_an_operator_approves_it(world, receiver):
    world.projects(19)
    drifted = world.project("running", "paused")
    lost = world.projects(20, really="gone")
    for _ in range(2):
        with pytest.raises(PassFailed, match=r"20 of the table's 40 .*onebeat approve"):
            world.run(after=PERIOD)
    assert set(world.statuses().values()) == {"running"}

    assert approve() == 20
    assert approve() == 0
    assert world.run().summary()["waiting"] == 20
    world.run(after=PERIOD)
    changed = {name: status for name, status in world.statuses().items() if status != "running"}
    assert changed == dict.fromkeys(lost, "stopped") | {drifted: "paused"}
    receiver.wait_for_alerts(1, "onebeat_reconcile_stopped", "alert.resolved")
    assert [alert["severity"] for alert in raised(receiver, "onebeat_reconcile_stopped")] == ["P1"]


def test_an_approval_covers_only_the_sandboxes_that_were_missing(world):
    alive = world.projects(20)
    world.projects(20, really="gone")
    with pytest.raises(PassFailed):
        world.run()
    approve()
    for sandbox in alive[:15]:
        world.provider.kill(sandbox)
    with pytest.raises(PassFailed, match="15 of"):
        world.run()


@pytest.mark.parametrize(("lost", "stops"), [(2, False), (20, True)])
def test_a_sandbox_that_is_unlisted_and_answers_by_id_is_not_missing(sqlite_world, lost, stops):
    world = sqlite_world
    world.projects(5)
    for sandbox in world.projects(30, "running", "paused"):
        world.provider.change(sandbox, listed=False)
    world.projects(lost, really="gone")
    if stops:
        with pytest.raises(PassFailed, match="20 of the table's 55"):
            world.run()
        assert approve() == 20
    world.settle()
    assert Counter(world.statuses().values()) == {"running": 5, "paused": 30, "stopped": lost}


def test_a_stop_that_has_passed_leaves_nothing_to_approve(world):
    lost = world.projects(20, really="gone")
    with pytest.raises(PassFailed):
        world.run()
    for sandbox in lost:
        world.provider.start(sandbox)
    world.run()
    assert approve() == 0


@pytest.mark.parametrize(
    ("alive", "lost", "max_missing", "stops"),
    [
        (0, 2, "25%", False),
        (0, 3, "25%", True),  # what another account's key looks like
        (1, 10, "25%", False),
        (1, 11, "25%", True),
        (75, 25, "25%", False),
        (74, 26, 0.25, True),
        (0, 50, "100%", False),
    ],
)
def test_the_guard_tells_a_few_from_too_many(sqlite_world, alive, lost, max_missing, stops):
    world = sqlite_world
    world.configure(max_missing=max_missing)
    for sandbox in world.projects(alive + lost)[alive:]:
        world.provider.kill(sandbox)
    assert bool(passes.preview().stop) == stops


def test_a_preview_shows_the_changes_and_writes_nothing(world, redis_server):
    dead_before = world.project(really="gone")
    world.run()
    world.skew += PERIOD
    paused = world.project("running", "paused")
    dead = world.project(really="gone")
    orphan = world.provider.start(age=3600)

    def everything():
        kept = runtime.current().ledger.read(
            lambda db: [db.execute(table.select()).all() for table in (missing, listings, changes)]
        )
        return kept, world.sql("select * from projects"), sorted(redis_server.client.keys())

    before = everything()
    report = passes.preview()
    assert [(one.sandbox_id, one.new, one.outcome) for one in report.changes] == [
        (dead_before, "stopped", "proposed"),
        (paused, "paused", "proposed"),
        (dead, "stopped", "waiting"),
    ]
    assert report.orphans == [orphan]
    assert everything() == before


def test_a_metadata_filter_hides_another_environments_sandboxes(sqlite_world):
    world = sqlite_world
    world.configure(provider={"metadata": {"env": "a&b=c"}})
    world.project("running", "paused", metadata={"env": "a&b=c"})
    world.provider.start(age=3600, metadata={"env": "staging"})
    assert world.run().summary() == {"rows": 1, "sandboxes": 1, "changed": 1}


def test_the_next_pass_splits_the_listing_and_knows_its_length(world):
    world.projects(3000)
    world.run()
    targets, steps = [], []
    world.provider.before = lambda route, target: targets.append(target)
    assert passes.run(lambda *step: steps.append(step)).changes == []
    assert sum("nextToken" not in target for target in targets) == 3
    assert steps[-1] == ("Listing", 3000, 3000)


def test_a_first_pass_guesses_its_ranges_from_the_oldest_sandbox(sqlite_world):
    world, targets = sqlite_world, []
    world.add_rows([world.provider.start(age=60 * n) for n in range(4000)])
    world.provider.before = lambda route, target: targets.append(target)
    assert world.run().summary() == {"rows": 4000, "sandboxes": 4000, "changed": 0}
    assert sum("startedAfter" in one and "nextToken" not in one for one in targets) == 3
    assert len(targets) <= 45


def test_without_the_ledger_states_are_corrected_and_nothing_is_gone(
    sqlite_world, postgres_proxy, caplog
):
    world = sqlite_world
    world.site.configure(database_url=postgres_proxy.url)
    dead = world.project(really="gone")
    world.run()
    paused = world.project("running", "paused")
    postgres_proxy.cut()
    with caplog.at_level(logging.INFO):
        world.run(after=PERIOD)
    assert world.statuses() == {dead: "running", paused: "paused"}
    assert f"{paused}, row 2: running -> paused" in caplog.text

    # That pass could not have recorded a sighting, so the 404 before it no longer counts.
    postgres_proxy.resume()
    world.configure()
    assert outcomes(world.run()) == ["waiting"]
    assert outcomes(world.run(after=PERIOD)) == ["written"]


def test_a_pass_that_runs_out_of_time_keeps_what_it_did(sqlite_world):
    world = sqlite_world
    world.configure(timeout="6s")
    fast, slow = world.projects(2, "running", "paused")
    throttled = Reply(429, headers={"Retry-After": "0"})
    world.provider.before = lambda route, target: throttled if slow in target else None
    try:
        assert slow in world.run().skipped
    except PassFailed as failure:
        assert "within 6s" in str(failure)
    assert world.statuses() == {fast: "paused", slow: "running"}
    assert world.audit() == [(fast, "running", "paused", "written")]


def test_no_secret_reaches_the_log_or_the_report(sqlite_world, caplog):
    world = sqlite_world
    world.projects(2, "running", "paused")
    world.provider.fail("get", Reply(200, b'{"envdAccessToken": "access-token-1"}'))
    with caplog.at_level(logging.DEBUG):
        report = world.run()
    assert len(report.skipped) == 1
    assert "access-token" not in f"{report} {caplog.text}"
    assert world.provider.api_key not in f"{report} {caplog.text}"


def test_old_audit_rows_are_pruned_in_batches(world):
    world.projects(3, "running", "paused")
    world.run()
    world.skew += 1000
    recent = world.project("running", "paused")
    world.run()
    ledger, before = runtime.current().ledger, runtime.current().redis.now() - 500
    assert [ledger.write(lambda db: hosting.prune(db, before, 2)) for _ in range(3)] == [2, 1, 0]
    assert [row[0] for row in world.audit()] == [recent]
