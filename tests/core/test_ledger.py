import importlib

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from onebeat.errors import Unavailable
from onebeat.ledger import Ledger, migrations
from onebeat.ledger.schema import metadata
from tests.rig import wait_for


def test_the_migrations_make_the_declared_tables(any_database_url):
    for package in ("alerts.store", "onebeat.jobs", "reconcile", "onebeat_ops"):
        importlib.import_module(f"{package}.tables")
    importlib.import_module("onebeat.jobs.stored")

    def differences(db):
        context = MigrationContext.configure(db, opts={"version_table": migrations.VERSION_TABLE})
        return compare_metadata(context, metadata)

    ledger = Ledger(any_database_url)
    assert ledger.read(differences, timeout=60) == []
    tables = ledger.read(lambda db: sa.inspect(db).get_table_names())
    assert all(name.startswith("onebeat_") for name in tables)


def test_processes_that_start_together_migrate_once(any_site):
    code = """
        import alembic.command, os, time
        from onebeat import runtime
        ledger = runtime.current().ledger
        print("waiting")
        while not os.path.exists("cue"):
            time.sleep(0.001)
        print(ledger.identity())
    """
    starters = [any_site.spawn_python(code) for _ in range(4)]
    wait_for(lambda: all("waiting" in each.output() for each in starters), 60)
    any_site.write("cue", "")
    for starter in starters:
        starter.wait(60)
    (output,) = {each.output() for each in starters}
    assert len(output.split()[-1]) == 32


def test_an_older_release_runs_on_a_newer_ledger(database_url):
    ahead = "update onebeat_version set version_num = '9999'"
    Ledger(database_url).write(lambda db: db.exec_driver_sql(ahead).close())
    assert Ledger(database_url).migrate() == "9999"


def test_a_write_whose_caller_gave_up_is_undone(postgres_url):
    def slow(db):
        db.exec_driver_sql("delete from onebeat_identity")
        db.exec_driver_sql("select pg_sleep(1)")

    ledger = Ledger(postgres_url)
    identity = ledger.identity()
    with pytest.raises(Unavailable, match="no answer in time"):
        ledger.write(slow, timeout=0.2)
    wait_for(lambda: ledger.up, what="the probe, which waits for the row's lock")
    assert ledger.identity() == identity


def test_a_dropped_idle_connection_is_no_outage(postgres_proxy):
    ledger = Ledger(postgres_proxy.url)
    identity = ledger.identity()
    postgres_proxy.cut()
    postgres_proxy.resume()
    assert ledger.identity() == identity


def test_an_unreachable_ledger_is_named_without_its_password():
    ledger = Ledger("postgresql+psycopg://me:hunter2@127.0.0.1:1/ledger")
    with pytest.raises(Unavailable, match=r"ledger is unavailable.*127\.0\.0\.1") as caught:
        ledger.migrate()
    ledger.close()
    assert "hunter2" not in str(caught.value)
