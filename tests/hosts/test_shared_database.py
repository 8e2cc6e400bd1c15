"""The ledger in an app's own PostgreSQL: behind a pooler, far away, or read-only."""

import contextlib
import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psycopg
import pytest
import sqlalchemy as sa

from alerts.store.admission import lock_windows
from onebeat.errors import Unavailable
from onebeat.ledger import Ledger
from onebeat.ledger.prepared import Prepared
from onebeat.ledger.schema import identity, touch
from tests.rig import PgBouncer, Proxy, wait_for

SESSION = """
    select name, setting from pg_settings where source = 'session'
    union all select name, statement from pg_prepared_statements
    union all select locktype, mode from pg_locks where locktype = 'advisory'
"""


def connect(url):
    return psycopg.connect(url.replace("+psycopg", ""), autocommit=True, prepare_threshold=None)


def test_behind_a_pooler_nothing_fails_and_the_apps_session_bears_no_trace(postgres_url):
    def use(url):
        with contextlib.closing(Ledger(url)) as ledger:
            for _ in range(20):
                ledger.write(touch, 30)
                ledger.identity()
                ledger.write(partial(lock_windows, keys=["a"]), 30, durable=False)

    with PgBouncer(postgres_url, size=1) as pooler, connect(pooler.url) as app:
        before = app.execute(SESSION).fetchall()
        Ledger(pooler.url).migrate(60)
        with ThreadPoolExecutor() as pool:
            list(pool.map(use, [pooler.url] * 3))
        assert app.execute(SESSION).fetchall() == before


def test_a_session_of_its_own_prepares_statements_and_outlives_their_errors(postgres_url):
    def prepared(db):
        lock_windows(db, ["a"])
        return db.scalar(sa.text("select count(*) from pg_prepared_statements"))

    def fail_before_a_prepare(db):
        Prepared(identity.insert()).run(db, {"id": None})
        lock_windows(db, ["a"])

    with contextlib.closing(Ledger(postgres_url)) as ledger:
        ledger.migrate(60)
        with pytest.raises(sa.exc.IntegrityError):
            ledger.write(fail_before_a_prepare, 30)
        assert [ledger.write(prepared, 30) for _ in range(2)] == [1, 1]


def test_a_ledger_that_is_far_away_is_used_and_its_silences_hold(site, postgres_url):
    site.configure(database_url=postgres_url)
    site.onebeat("silence", "add", "noisy", "--for", "1h", "--reason", "a test")
    with Proxy(postgres_url, round_trip=0.15) as link:
        site.configure(database_url=link.url)
        done = site.python("import alerts; print(alerts.send('noisy').status)")
    assert (done.stdout, done.stderr) == ("silenced\n", "")


def test_the_timeout_is_for_silence_and_a_call_still_ends(postgres_url):
    def statements(count):
        return lambda db: [db.scalar(sa.select(1)) for _ in range(count)]

    Ledger(postgres_url).migrate(60)
    with (
        Proxy(postgres_url, round_trip=0.15) as link,
        contextlib.closing(Ledger(link.url)) as ledger,
    ):
        assert len(ledger.write(statements(12), 1.5)) == 12

        link.hang()
        began = time.monotonic()
        with pytest.raises(Unavailable, match="no answer in time"):
            ledger.write(touch, 1.5)
        assert 1.4 < time.monotonic() - began < 5  # Four timeouts would be 6 s.

        link.resume()
        wait_for(lambda: ledger.up)
        with pytest.raises(Unavailable, match="no answer in time"):
            ledger.read(statements(1000), 0.5)


def test_an_idle_connection_is_closed(postgres_url, monkeypatch):
    monkeypatch.setattr("onebeat.ledger.postgres.IDLE_SECONDS", 1)
    sessions = """select count(*) from pg_stat_activity
        where datname = current_database() and backend_type = 'client backend'"""
    with connect(postgres_url) as app, contextlib.closing(Ledger(postgres_url)) as ledger:
        for _ in range(2):
            ledger.migrate(60)
            assert app.execute(sessions).fetchone() == (2,)
            wait_for(lambda: app.execute(sessions).fetchone() == (1,), what="only the app's")


def test_status_says_that_a_read_only_ledger_takes_no_writes(site, postgres_url):
    site.configure(database_url=postgres_url)
    site.onebeat("migrate")
    with connect(postgres_url) as db:
        db.execute(f"alter database {db.info.dbname} set default_transaction_read_only = on")
    done = site.onebeat("status", "--json", check=False)
    ledger = json.loads(done.stdout)["ledger"]
    assert (done.returncode, ledger["up"]) == (1, False)
    assert "takes no writes" in ledger["error"]


def test_a_forked_child_leaves_its_parents_session_alone(site, postgres_url):
    site.configure(database_url=postgres_url)
    done = site.python("""
        import gc, os
        from onebeat import runtime

        def session():
            ask = lambda db: db.exec_driver_sql("select pg_backend_pid()").scalar()
            return runtime.current().ledger.read(ask, 60)

        before = session()
        if not os.fork():
            gc.collect()
            os._exit(session() == before)
        print(os.wait()[1], session() == before)
    """)
    assert done.stdout == "0 True\n"
