"""The user's database is read without harm, within a deadline, and its faults are named."""

import socket
import time
from collections import deque

import pytest
import sqlalchemy as sa

from onebeat import app_database
from onebeat.app_database import Rejected, reading, stream, writing
from onebeat.errors import SettingsError, Unavailable

ENDLESS = "with recursive n(i) as (select 1 union all select i + 1 from n) "


@pytest.fixture
def url(any_database_url):
    with sa.create_engine(any_database_url, poolclass=sa.NullPool).begin() as db:
        db.exec_driver_sql("create table t (n integer)")
        db.exec_driver_sql("insert into t values (1)")
    return any_database_url


def rows(url, query="select n from t", timeout=30):
    with reading(url, timeout) as db:
        return list(stream(db, query)[1])


@pytest.mark.parametrize(
    "statement",
    [
        "delete from t",
        "drop table t",
        "update t set n = 2 returning n",
        "with gone as (delete from t returning n) select * from gone",
        "select 1; commit; delete from t",
    ],
)
def test_a_query_cannot_write(url, statement):
    with pytest.raises(Rejected):
        rows(url, statement)
    assert rows(url) == [(1,)]


def test_a_function_that_a_query_calls_cannot_write(postgres_url):
    with writing(postgres_url) as db:
        db.exec_driver_sql("create sequence s")
    with pytest.raises(Rejected, match="read-only"):
        rows(postgres_url, "select nextval('s')")


def test_a_write_is_committed_whole_or_not_at_all(url):
    with writing(url) as db:
        db.exec_driver_sql("update t set n = 2")
    with pytest.raises(KeyError), writing(url) as db:
        db.exec_driver_sql("update t set n = 3")
        raise KeyError
    assert rows(url) == [(2,)]


def test_a_query_is_taken_as_it_is_typed(url):
    assert rows(url, "-- why\nselect '5% :a ?' as x from t where 'a' like '%a';\n") == [
        ("5% :a ?",)
    ]


def test_rows_are_streamed(url):
    with reading(url) as db:
        columns, endless = stream(db, ENDLESS + "select i from n")
        assert (columns, next(endless), next(endless)) == (["i"], (1,), (2,))


def test_an_endless_result_is_stopped(url):
    with pytest.raises(Unavailable, match="no result within"), reading(url, 0.2) as db:
        deque(stream(db, ENDLESS + "select i from n")[1], maxlen=1)


def test_a_lost_connection_is_not_taken_for_a_refusal(postgres_proxy):
    with pytest.raises(Unavailable) as caught, reading(postgres_proxy.url) as db:
        _, endless = stream(db, ENDLESS + "select i from n")
        next(endless)
        postgres_proxy.cut()
        deque(endless, maxlen=1)
    assert not isinstance(caught.value, Rejected)


def test_a_missing_column_is_named(url):
    with pytest.raises(Rejected, match=r"^app_database_url: .*column.* \"?credit\b") as caught:
        rows(url, "select credit from t")
    assert "CURSOR" not in str(caught.value)


def test_a_slow_query_is_stopped(url):
    with pytest.raises(Unavailable, match=r"no result within 0\.2s"):
        rows(url, ENDLESS + "select count(*) from n", timeout=0.2)


def test_a_server_that_hangs_is_given_up(postgres_proxy):
    began = time.monotonic()
    with pytest.raises(Unavailable, match="no result"), reading(postgres_proxy.url, 0.5) as db:
        postgres_proxy.hang()
        stream(db, "select 1")
    assert time.monotonic() - began < 10


def test_a_server_that_never_greets_is_given_up(postgres_proxy, monkeypatch):
    monkeypatch.setattr(app_database, "_CONNECT_TIMEOUT", 0)
    postgres_proxy.hang()
    with pytest.raises(Unavailable, match="cannot connect"):
        rows(postgres_proxy.url)


def test_an_unreachable_server_is_named_without_its_password():
    with socket.socket() as bound, pytest.raises(Unavailable, match="refused") as caught:
        bound.bind(("127.0.0.1", 0))
        rows(f"postgresql+psycopg://me:secret@127.0.0.1:{bound.getsockname()[1]}/app")
    assert "secret" not in str(caught.value)


def test_a_missing_file_is_named_and_not_created(tmp_path):
    with pytest.raises(Unavailable, match=r"there is no database at .*typo\.db"):
        rows(f"sqlite:///{tmp_path}/typo.db")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "bad", [None, "secret", "oracle://me:secret@127.0.0.1/a", "postgresql://me:secret/a"]
)
def test_a_bad_url_is_a_mistake_in_the_settings(bad):
    with pytest.raises(SettingsError, match=r"^app_database_url: ") as caught:
        rows(bad)
    assert "secret" not in str(caught.value)


def test_damaged_text_in_sqlite_does_not_fail_the_query(tmp_path):
    (tmp_path / "app.db").touch()
    assert rows(f"sqlite:///{tmp_path}/app.db", "select cast(x'61ff' as text)") == [("a\ufffd",)]


def test_a_refused_login_is_named_without_its_password(postgres_url):
    url = sa.make_url(postgres_url).set(username="nobody", password="secret")
    with pytest.raises(Unavailable, match=r"cannot connect: .*nobody") as caught:
        rows(url.render_as_string(hide_password=False))
    assert "secret" not in str(caught.value)
