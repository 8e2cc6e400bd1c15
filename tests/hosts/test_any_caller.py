"""`send` returns, and its alert goes, under gevent, eventlet, a logging handler or the exit."""

import textwrap
import urllib.request

import pytest

from tests.rig import SLACK, free_port, is_listening

PATCH = {
    "gevent": "from gevent import monkey; monkey.patch_all()",
    "eventlet": "import eventlet; eventlet.monkey_patch()",
}
IMPORT = "import alerts, psycopg, redis, onebeat.ledger.postgres, onebeat.redis_client"
ORDERS = {
    "patched first": ("{patch}", IMPORT),
    "imported first": (IMPORT, "{patch}"),
    "used first": (IMPORT, "alerts.send('early')", "{patch}"),
}
SEND_SIDE_BY_SIDE = """
import threading
senders = [threading.Thread(target=alerts.send, args=("green", i % 5)) for i in range(10)]
[each.start() for each in senders]
[each.join() for each in senders]
"""


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("library", PATCH)
def test_greenlets_send_whenever_the_patching_came(site, postgres_url, receiver, library, order):
    site.configure(database_url=postgres_url.replace("127.0.0.1", "localhost"))
    site.onebeat("migrate")
    opening = "\n".join(ORDERS[order]).format(patch=PATCH[library])
    done = site.python(opening + SEND_SIDE_BY_SIDE, timeout=60)
    assert "unavailable" not in done.stderr
    assert len(receiver.wait_for_alerts(5, "green")) == 5
    if order == "used first":
        receiver.wait_for_alerts(1, "early")


@pytest.mark.parametrize("library", PATCH)
def test_a_hung_ledger_halts_no_other_greenlet(site, postgres_proxy, library):
    site.configure(database_url=postgres_proxy.url)
    site.onebeat("migrate")
    code = """
        import os, threading, time
        from onebeat import runtime
        ledger, ticks = runtime.current().ledger, []

        def tick():
            while True:
                ticks.append(time.sleep(0.02))

        def ticks_while_it_fails(ledger):
            before = len(ticks)
            try:
                ledger.read(lambda db: db.exec_driver_sql("select 1"), 1.5)
            except Exception:
                return len(ticks) - before

        ledger.identity()
        print("connected")
        while not os.path.exists("hung"):
            time.sleep(0.01)
        threading.Thread(target=tick, daemon=True).start()
        another = type(ledger)(runtime.current().settings.database_url)
        for one in (ledger, another):  # One waits for an answer, and one for a connection.
            assert ticks_while_it_fails(one) > 5
    """
    process = site.spawn_python(f"{IMPORT}\n{PATCH[library]}\n{textwrap.dedent(code)}")
    process.wait_for_text("connected")
    postgres_proxy.hang()
    site.write("hung", "")
    assert process.wait(30) == 0


def test_a_preloaded_gunicorn_with_gevent_answers(site, receiver):
    site.write(
        "web.py",
        """
        import alerts
        alerts.send("starting")

        def app(environ, respond):
            respond("200 OK", [])
            return [alerts.send("view").status.encode()]
        """,
    )
    port = free_port()
    options = ["-k", "gevent", "--preload", "--no-control-socket", "-b", f"127.0.0.1:{port}"]
    site.spawn("gunicorn", *options, "web:app").wait_until(lambda: is_listening(port))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    answers = [direct.open(f"http://127.0.0.1:{port}", timeout=30).read() for _ in range(2)]
    assert answers == [b"accepted", b"duplicate"]
    receiver.wait_for_alerts(1, "view")


def test_a_logging_handler_may_use_the_store_whose_failure_it_hears_of(site, redis_server):
    redis_server.hang()
    code = """
        import contextlib, logging
        from onebeat import runtime
        from onebeat.errors import Unavailable

        def ask():
            with contextlib.suppress(Unavailable):
                runtime.current().redis.call("PING")

        class Handler(logging.Handler):
            def emit(self, record):
                # As a call does that was already under way when the first one failed.
                runtime.current().redis._breaker.trip(TimeoutError())
                ask()
                print("heard")

        logging.getLogger().addHandler(Handler())
        ask()
    """
    assert site.python(code, timeout=10 + SLACK).stdout == "heard\n"


def test_an_exit_handler_that_runs_after_onebeats_still_has_the_apps_settings(site):
    code = """
        import atexit
        atexit.register(lambda: print(runtime.current().settings.namespace))
        import celery, onebeat
        from onebeat import runtime
        app = celery.Celery()
        app.conf.onebeat = {"namespace": "shop"}
        onebeat.install(app)
    """
    assert site.python(code).stdout == "shop\n"
