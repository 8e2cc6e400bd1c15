"""The credit check under real workers and beats, and from the command line."""

import pytest

from tests.rig import free_port, holds_for, wait_for

CHECK = """
[checks.low_credits]
every = "%s"
query = "select id as subject, email, credits from builders where credits < 5"
title = "{email} has {credits} credits left"
"""


def test_one_alert_per_builder_across_a_deploy_and_the_death_of_redis(site, app, receiver, request):
    def subjects():
        return sorted(alert["subject"] for alert in receiver.alerts("low_credits"))

    def expect(*wanted):
        wait_for(lambda: wanted[-1] in subjects(), 60, f"builder {wanted[-1]}")
        holds_for(lambda: set(subjects()) <= set(wanted) and len(subjects()) <= len(wanted), 2.5)
        assert subjects() == list(wanted)

    site.configure(CHECK % "1s")
    app.set_credits({1: 4, 2: 4.5, 3: 50, 4: 50})
    setup = request.getfixturevalue("celery_setup")
    beats = [site.beat(), site.beat()]
    expect("1", "2")

    for beat in beats:
        beat.stop()
    for worker in setup.worker_cluster:
        worker.restart()
    app.set_credits({1: 2, 2: 0.5, 3: 4})
    site.beat(), site.beat()
    expect("1", "2", "3")

    setup.broker.kill()
    app.set_credits({1: 1, 4: 4})
    expect("1", "2", "3", "4")


@pytest.mark.parametrize("fault", ["setting", "database", "column"])
def test_a_fault_is_one_message_that_names_the_cause(site, app, fault):
    site.configure(CHECK % ("often" if fault == "setting" else "1h"))
    if fault == "database":
        site.configure(app_database_url=f"postgresql://me:hush@127.0.0.1:{free_port()}/app")
    app.execute("alter table builders drop column email")
    done = site.onebeat("run", "low_credits", check=False)
    cause = {"setting": "checks.low_credits.every", "database": "refused", "column": "email"}[fault]
    assert done.returncode and done.stderr.count(cause) == 1
    assert "Traceback" not in done.stderr and "hush" not in done.stderr
