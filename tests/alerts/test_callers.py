"""`send` is safe in a logging handler and an exit handler, and apps' tests need no server."""

import pytest

import alerts
import alerts.testing
from tests.rig import Answer, Site

HANDLER = """
    import alerts, logging

    class Alerting(logging.Handler):
        def emit(self, record):
            alerts.send("logged", title=record.getMessage(), severity="P0" if LOUD else "P2")

    logging.getLogger().addHandler(Alerting())
    logging.getLogger("shop").error("The payment failed")
"""


@pytest.mark.parametrize("fault", ["Redis hangs", "the ledger is down", "the channel fails"])
def test_a_logging_handler_raises_one_alert(site, redis_server, receiver, fault):
    if fault == "Redis hangs":
        redis_server.hang()
    elif fault == "the ledger is down":
        site.configure(database_url="postgresql://me@127.0.0.1:1/ledger")
    else:
        receiver.script(Answer(500), Answer(500))
    site.python(HANDLER.replace("LOUD", str(fault != "Redis hangs")))
    assert [each["title"] for each in receiver.alerts()] == ["The payment failed"]


@pytest.mark.parametrize("ledger", ["sqlite", "postgres", "down"])
@pytest.mark.parametrize("imports", ["import alerts", ""], ids=["imported", "not imported"])
def test_a_first_send_in_an_exit_handler_is_delivered(site, receiver, request, ledger, imports):
    if ledger != "sqlite":
        down = "postgresql://me@127.0.0.1:1/ledger"
        site.configure(
            database_url=down if ledger == "down" else request.getfixturevalue("postgres_url")
        )
    done = site.python(f"""
        import atexit, threading

        @atexit.register
        def goodbye():
            import alerts
            alerts.send("exiting")

        {imports}
    """)
    assert "Traceback" not in done.stderr
    assert len(receiver.alerts("exiting")) == 1


def test_capture_has_real_windows_that_are_fresh_in_each_block(site, receiver):
    site.configure('[kinds.deploy_failed]\nseverity = "P1"')
    site.activate()
    for _ in range(2):
        with alerts.testing.capture() as sent:
            statuses = [alerts.send("deploy_failed", "api").status for _ in range(2)]
            assert statuses == ["accepted", "duplicate"] and len(sent) == 1
            alerts.resolve("deploy_failed", "api")
        assert [(m.severity, m.resolved) for m in sent] == [("P1", False), ("P1", True)]
    assert not receiver.requests
    assert alerts.send("deploy_failed", "api").status == "accepted"


def test_the_fixture_and_send_on_commit_need_no_settings(tmp_path):
    with Site(tmp_path) as site:
        site.config.unlink()
        del site.env["ONEBEAT_CONFIG"]
        site.write(
            "test_shop.py",
            """
            import alerts, django, pytest
            from django.conf import settings
            from django.db import transaction

            database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
            down = database | {"NAME": "/no/such/folder/db"}
            settings.configure(DATABASES={"default": database, "down": down})
            django.setup()

            def test_only_a_commit_sends(sent_alerts):
                with pytest.raises(ValueError, match="not a severity"), transaction.atomic():
                    alerts.send_on_commit("low_credits", subject="rolled back")
                    alerts.send_on_commit("low_credits", severity="P9")
                with transaction.atomic():
                    alerts.send_on_commit("low_credits", subject=42, severity="P1", labels={"a": 1})
                    assert not sent_alerts
                assert [(each.subject, each.severity) for each in sent_alerts] == [("42", "P1")]
                alerts.send_on_commit("database_down", using="down")
                assert sent_alerts[-1].kind == "database_down"
        """,
        )
        assert "1 passed" in site.run("pytest", "-p", "no:cacheprovider", "test_shop.py").stdout
        assert not (tmp_path / ".onebeat").exists()
