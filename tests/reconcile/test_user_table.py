"""The user's table as it is, and mistakes in the settings that describe it."""

import uuid

import pytest
import sqlalchemy as sa

from onebeat import runtime
from onebeat.errors import SettingsError, Unavailable
from reconcile import hosting, passes
from reconcile.errors import PassFailed
from tests.rig import free_port, wait_for

COLUMNS = {"id": "id", "sandbox_id": "sandbox_id", "state": "status"}
STATES = {"running": "running", "paused": "paused", "gone": "stopped"}


def verify():
    return passes.verify(runtime.current().settings)


def test_a_schema_mixed_case_names_a_uuid_key_and_an_enum(postgres_world):
    world = postgres_world
    world.sql('create schema "App"')
    world.sql("""create type "App"."Status" as enum ('ACTIVE', 'ASLEEP', 'DEAD')""")
    world.sql(
        'create table "App"."Project" ("projectId" uuid primary key, "sandboxId" varchar(40),'
        ' "order" "App"."Status", "updatedAt" timestamp(3))'
    )
    key, sandbox = uuid.uuid4(), world.provider.start(state="paused")
    insert = """insert into "App"."Project" values (:k, :s, 'ACTIVE', '2020-01-01 00:00:00.123')"""
    world.sql(insert, k=key, s=sandbox)
    settings = {
        "columns": {
            "id": "projectId",
            "sandbox_id": '"sandboxId"',
            "state": "order",
            "version": "updatedAt",
        },
        "states": {"running": "ACTIVE", "paused": "ASLEEP", "gone": "DEAD"},
    }
    world.configure(table='"App"."Project"', **settings)
    assert "1 running or paused" in verify()
    world.configure(table="App.Project", **settings)
    assert [change.row_id for change in world.run().changes] == [str(key)]
    query = """select "order", "updatedAt" > '2021-01-01' from "App"."Project" """
    assert world.sql(query) == [("ASLEEP", True)]

    settings["states"]["gone"] = "STOPPED"
    world.configure(table="App.Project", **settings)
    with pytest.raises(SettingsError, match=r"invalid input value for enum .*STOPPED"):
        world.run()


def test_a_table_keyed_by_its_sandbox_with_numbers_for_states(world):
    world.sql('create table "Boxes 100%" ("Box" text primary key, state smallint)')
    world.sql('insert into "Boxes 100%" values (:s, 1)', s=world.provider.start(state="paused"))
    world.configure(
        table="Boxes 100%",
        columns={"id": "Box", "sandbox_id": "Box", "state": "state"},
        states={"running": 1, "paused": 2, "gone": 0},
    )
    world.run()
    assert world.sql('select state from "Boxes 100%"') == [(2,)]


def test_other_states_null_ids_and_filtered_rows_are_left_alone(world):
    world.configure(where="not deleted and status not like '%:x' -- soft deletes")
    world.project("provisioning", "paused")
    world.project("stopped", "running")
    world.project("archived", "gone")
    world.add_rows([None, ""])
    deleted = world.project("running", "paused", age=3600)
    world.sql("update projects set deleted = true where sandbox_id = :s", s=deleted)
    before = world.sql("select * from projects order by id")
    assert world.settle().orphans == [deleted]
    assert world.sql("select * from projects order by id") == before


def test_two_rows_with_one_sandbox_cost_one_lookup(world):
    sandbox = world.project("running", "paused")
    world.add_rows([sandbox], "running")
    world.add_rows([sandbox], "paused")
    assert world.run().summary()["changed"] == 2
    assert world.sql("select status from projects") == [("paused",)] * 3
    assert world.provider.requests["get"] == 1


def test_an_id_from_an_older_sdk_names_its_sandbox(world):
    stored = world.provider.start(state="paused", age=3600) + "-0a1b2c3d"
    world.add_rows([stored])
    assert world.run().orphans == []
    assert world.statuses() == {stored: "paused"}


@pytest.mark.parametrize(
    ("kind", "value", "moves"),
    [
        ("integer", "7", True),
        ("timestamptz", "'2020-01-01 10:00:00.123456+02:00'", True),
        ("timestamp", "'2020-01-01T10:00:00'", True),
        ("text", "'etag-1'", False),
        ("integer", "null", False),
    ],
)
def test_a_version_moves_on_where_its_kind_says_how(world, kind, value, moves):
    world.project("running", "paused")
    world.sql(f"alter table projects add column stamp {kind}")
    world.sql(f"update projects set stamp = {value}".replace(":", r"\:"))
    [(before,)] = world.sql("select stamp from projects")
    world.configure(columns=COLUMNS | {"version": "stamp"})
    world.run()
    [(status, after)] = world.sql("select status, stamp from projects")
    assert status == "paused"
    assert after > before if moves else after == before


def test_a_row_that_the_user_has_locked_is_theirs(postgres_world):
    world = postgres_world
    locked, free = world.projects(2, "running", "paused")
    with world.engine.begin() as user:
        user.execute(sa.text("update projects set status = 'running' where id = 1"))
        assert [change.outcome for change in world.run().changes] == ["conflict", "written"]
    assert world.statuses() == {locked: "running", free: "paused"}


def test_no_transaction_is_open_while_the_provider_is_asked(postgres_world):
    world, looks = postgres_world, []
    world.project("running", "paused")
    query = (
        "select count(*) from pg_stat_activity where application_name = 'onebeat'"
        " and backend_xmin is not null and datname = current_database()"
    )
    locks = "select count(*) from pg_locks where relation = 'projects'::regclass"

    def while_asked(*_):  # The server takes a moment to notice a closed connection.
        wait_for(lambda: world.sql(query) + world.sql(locks) == [(0,), (0,)], 3)
        looks.append("none open")

    world.provider.before = while_asked
    world.run()
    assert looks == ["none open"] * 2


def test_a_row_that_breaks_a_constraint_does_not_hold_up_the_rest(world):
    world.sql("drop table projects")
    world.sql(
        "create table projects (id integer, sandbox_id text, status text,"
        " constraint always_on check (id <> 5 or status = 'running'))"
    )
    world.projects(40, "running", "paused")
    with pytest.raises(PassFailed, match=r"row 5 cannot be written: .*always_on"):
        world.run()
    assert world.sql("select id from projects where status = 'running'") == [(5,)]


def test_a_write_that_would_touch_two_rows_is_undone(world):
    world.add_rows([world.provider.start(state="paused")] * 2)
    world.configure(columns=COLUMNS | {"id": "version"})
    with pytest.raises(SettingsError, match="is not unique"):
        world.run()
    assert world.sql("select status from projects") == [("running",)] * 2


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"table": "project"}, r"cannot read project: .*(no such table|does not exist)"),
        ({"columns": COLUMNS | {"state": "State"}}, r"(no such column: |column )projects\.State"),
        ({"columns": COLUMNS | {"version": "rev"}}, r"projects\.rev"),
        ({"where": "deleted_at is null"}, "deleted_at"),
        ({"states": STATES | {"running": "Running"}}, "states.running: .* spells it 'running'"),
    ],
)
def test_a_wrong_name_gives_one_message_that_names_it(world, keys, cause):
    world.project()
    world.configure(**keys)
    for act in (world.run, verify):
        with pytest.raises(SettingsError, match=cause) as caught:
            act()
        assert "\n" not in str(caught.value)
    assert not world.provider.requests


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"evry": "2m"}, r"reconcile\.evry: unknown key \(did you mean every"),
        ({"table": "a.b.c"}, r"reconcile\.table: must be a name"),
        ({"columns": {"id": "id", "state": "status"}}, r"columns\.sandbox_id: is required"),
        ({"columns": COLUMNS | {"version": "id"}}, "a column of its own"),
        ({"states": STATES | {"gone": "paused"}}, "three different words"),
        ({"max_missing": 25}, r"max_missing: must be a share"),
        ({"provider": {"type": "e3b"}}, r"provider\.type: must be .* one of e2b"),
        ({"provider": {"api_key": "${NO_SUCH_KEY}"}}, "NO_SUCH_KEY is not set"),
        ({"provider": {"api_key": ""}}, r"provider\.api_key: must be"),
        ({"provider": {"url": "127.0.0.1"}}, r"provider\.url"),
    ],
)
def test_a_wrong_setting_is_found_at_start(sqlite_world, keys, cause):
    sqlite_world.configure(**keys)
    with pytest.raises(SettingsError, match=cause):
        hosting.jobs(runtime.current().settings)


def test_an_unreachable_database_is_named_without_its_password(sqlite_world):
    url = f"postgresql://app:hunter2@127.0.0.1:{free_port()}/app"
    sqlite_world.site.configure(app_database_url=url)
    with pytest.raises(Unavailable, match="app_database_url: cannot connect") as caught:
        sqlite_world.run()
    assert "hunter2" not in str(caught.value)


def test_the_grants_in_the_docs_are_enough_and_verify_names_a_missing_one(postgres_world):
    world, role = postgres_world, f"reader_{uuid.uuid4().hex}"
    sandbox = world.project("running", "paused")
    world.sql(f"create role {role} login password 'secret'")
    world.sql(f"grant select (id, sandbox_id, status) on projects to {role}")
    url = sa.make_url(world.url).set(username=role, password="secret")
    world.site.configure(app_database_url=url.render_as_string(hide_password=False))
    with pytest.raises(SettingsError, match=r"cannot write projects: .*permission denied"):
        verify()
    world.sql(f"grant update (status) on projects to {role}")
    assert verify() == "projects has 1 running or paused rows, and e2b answers"
    world.run()
    assert world.statuses() == {sandbox: "paused"}
