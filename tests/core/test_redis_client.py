import contextlib
import socket
import threading
import time

import pytest

from onebeat.claims import MINE, THEIRS, Claims, Hold
from onebeat.errors import Unavailable
from onebeat.redis_client import Redis
from onebeat.settings import Settings
from tests.rig import wait_for


@contextlib.contextmanager
def client(url):
    with contextlib.closing(Redis(Settings(redis_url=url, database_url="sqlite:///x"))) as redis:
        yield redis


def assert_gives_up(redis):
    began = time.monotonic()
    with pytest.raises(Unavailable, match="Redis is unavailable"):
        redis.call("PING")
    assert 1.4 < time.monotonic() - began < 1.5 + 3


def test_a_server_that_trickles_cannot_stretch_the_deadline():
    def trickle(listener):
        with contextlib.suppress(OSError), listener.accept()[0] as peer:
            while b"PING" not in (request := peer.recv(1000)):
                peer.sendall(b"+OK\r\n" * request.count(b"*"))
            for byte in b"+" + b"x" * 100:
                peer.sendall(bytes([byte]))
                time.sleep(0.2)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle, args=[listener], daemon=True).start()
        with client(f"redis://127.0.0.1:{listener.getsockname()[1]}") as redis:
            assert_gives_up(redis)


def test_a_name_lookup_that_hangs_is_within_the_deadline(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: time.sleep(10) or [])
    with client("redis://localhost") as redis:
        assert_gives_up(redis)


def test_a_late_reply_is_never_taken_for_the_next_one(redis_server):
    with client(redis_server.url) as redis:
        redis.call("PING")
        redis_server.hang()
        assert_gives_up(redis)
        redis_server.resume()
        wait_for(lambda: redis.up)
        assert redis.call("ECHO", "fresh") == "fresh"


def test_a_reply_that_was_not_waited_for_is_never_taken_for_the_next_one(redis_server):
    with client(redis_server.url) as redis:
        redis.call("PING")
        redis.tell([("INCR", "told"), ("NONSENSE",)])
        assert redis.call_all([("ECHO", "fresh"), ("GET", "told")]) == ["fresh", "1"]


def test_only_the_owner_confirms_or_releases_a_claim(redis_server):
    with client(redis_server.url) as redis:
        claims = Claims(redis, "test")
        assert claims.take([("x", 1, 1)], "a", 60) == [MINE]
        hold = Hold("x", 1, "holder", redis.now() + 60)
        claims.confirm([hold], "b")
        claims.release(["x"], "b")
        assert claims.take([("x", 1, 1)], "b", 60) == [THEIRS]

        claims.confirm([hold], "a")
        assert claims.take([("x", 0, 1), ("x", 1, 1), ("x", 2, 1)], "b", 60) == [
            "holder",
            "holder",
            MINE,
        ]


def test_a_void_fences_off_a_confirmation_that_was_on_its_way(redis_server):
    with client(redis_server.url) as redis:
        claims = Claims(redis, "test")
        claims.take([("x", 1, 1)], "slow", 60)
        asked_at = redis.now()
        claims.void(["x"])
        time.sleep(0.01)
        claims.take([("x", 1, 1)], "next", 60)
        redis.call(
            *claims.confirmation([Hold("x", 1, "resolved", asked_at + 60)], "slow", asked_at)
        )
        assert claims.peek(["x"])[0].mark is None


def test_a_slow_owner_does_not_lower_a_mark_that_another_confirmed(redis_server):
    with client(redis_server.url) as redis:
        claims = Claims(redis, "test")
        claims.take([("x", 1, 1)], "slow", 60)
        asked_at = redis.now()
        time.sleep(0.01)
        claims.take([("x", 1, 1)], "slow", 60)
        redis.call(*claims.confirmation([Hold("x", 2, "severe", asked_at + 60)], "quick", asked_at))
        claims.confirm([Hold("x", 1, "mild", asked_at + 60)], "slow")
        assert claims.peek(["x"])[0][:3] == (2, "severe", None)


def test_a_subscription_takes_all_that_has_come_and_tells_of_its_loss(redis_server):
    with client(redis_server.url) as redis:
        subscription = redis.subscribe("wake")
        assert not subscription.wait(0.05)
        assert redis.call_all([("PUBLISH", "wake", "x" * 1000)] * 100) == [1] * 100
        assert [subscription.wait(5), subscription.wait(0.05)] == [True, False]
        redis_server.kill()
        with pytest.raises(Unavailable):
            subscription.wait(5)
        with pytest.raises(Unavailable):
            redis.subscribe("wake")
        assert redis.up


def test_a_subscription_notices_a_server_that_has_fallen_silent(redis_server, monkeypatch):
    monkeypatch.setattr("onebeat.redis_client._QUIET_SECONDS", 0.5)
    with client(redis_server.url) as redis:
        subscription = redis.subscribe("wake")
        assert not subscription.wait(1.2)
        redis_server.hang()
        with pytest.raises(Unavailable):
            subscription.wait(10)


def test_a_forked_child_neither_ends_a_subscription_nor_keeps_it_alive(site, redis_server):
    parent = site.spawn_python("""
        import os, time
        from onebeat import runtime
        subscription = runtime.current().redis.subscribe("wake")
        if os.fork():
            print("woken", subscription.wait(60))
            os._exit(0)
        print("forked")
        time.sleep(60)
    """)
    parent.wait_for_text("forked")
    assert redis_server.client.publish("wake", "") == 1
    wait_for(lambda: "woken True" in parent.output())
    wait_for(lambda: redis_server.client.publish("wake", "") == 0)
