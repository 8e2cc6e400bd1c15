"""The faults that other tests rely on are real."""

import psutil
import pytest
import redis
import sqlalchemy
import urllib3

from tests.rig import Answer, still_running, wait_for


def test_redis_hangs_dies_and_returns_empty_on_its_port(redis_server):
    client = redis.Redis.from_url(redis_server.url, socket_timeout=0.2, retry=None)
    redis_server.client.set("key", "value")
    redis_server.hang()
    with pytest.raises(redis.TimeoutError):
        client.ping()
    redis_server.resume()
    assert redis_server.client.get("key") == "value"
    redis_server.kill()
    with pytest.raises(redis.ConnectionError):
        client.ping()
    redis_server.start()
    assert redis_server.client.get("key") is None


def test_the_proxy_cuts_and_hangs_a_durable_postgres(postgres_proxy):
    engine = sqlalchemy.create_engine(
        f"{postgres_proxy.url}?connect_timeout=2", poolclass=sqlalchemy.NullPool
    )
    with engine.connect() as connection:
        assert connection.exec_driver_sql("show fsync").scalar() == "on"
        postgres_proxy.cut()
        with pytest.raises(sqlalchemy.exc.OperationalError):
            connection.exec_driver_sql("select 1")
    with pytest.raises(sqlalchemy.exc.OperationalError, match="refused"):
        engine.connect()
    postgres_proxy.resume()
    engine.connect().close()
    postgres_proxy.hang()
    with pytest.raises(sqlalchemy.exc.OperationalError, match="timeout"):
        engine.connect()


def test_the_receiver_follows_its_script_on_one_connection(receiver):
    receiver.script(500, Answer(429, {"Retry-After": "3"}))
    with urllib3.PoolManager(retries=False) as http:
        answers = [http.request("POST", receiver.url, json={"n": n}) for n in range(3)]
    assert [answer.status for answer in answers] == [500, 429, 200]
    assert answers[1].headers["Retry-After"] == "3"
    assert [request.json for request in receiver.accepted] == [{"n": 2}]
    assert len({request.client_port for request in receiver.requests}) == 1


def test_a_process_and_its_children_die_with_a_killed_parent(site):
    parent = site.spawn_python("""
        import pathlib, time
        from onebeat_ops.servers import Process
        child = Process(["sh", "-c", "sleep 600 & echo forked; wait"], pathlib.Path("sh.log"))
        child.start().wait_until(child.output)
        print("started")
        time.sleep(600)
    """)
    parent.wait_for_text("started")
    family = psutil.Process(parent.pid).children(recursive=True)
    wait_for(lambda: "sleep" in [process.name() for process in family])
    parent.kill()
    wait_for(lambda: not still_running(family), 10, "every descendant to end")


def test_pytest_celery_drives_two_real_workers(celery_setup):
    first, second = celery_setup.worker_cluster
    first.kill()
    assert not first.ready()
    assert second.ready()
    first.restart()
    first.assert_log_exists("ready.")
    assert celery_setup.ready(docker=True)
