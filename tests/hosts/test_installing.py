"""Installing Onebeat changes nothing for an app, whether or not it imports Onebeat."""

import pytest

from tests.rig import Site, wait_for
from tests.rig.stranger import assert_a_stranger_is_left_alone


def test_an_app_that_never_imports_onebeat_is_left_alone(tmp_path, redis_server):
    with Site(tmp_path / "stranger") as site:
        assert_a_stranger_is_left_alone(site, redis_server.url)


def test_the_app_in_tasks_is_configured_by_the_celeryconfig_at_the_top(site, pytestconfig):
    code = "import os, tasks; print(os.path.realpath(tasks.celeryconfig.__file__))"
    assert site.python(code).stdout.strip() == str(pytestconfig.rootpath / "celeryconfig.py")


@pytest.mark.parametrize(
    ("name", "turned_off"), [("alerts", "alerts, checks and reconcile"), ("reconcile", "reconcile")]
)
def test_an_app_with_a_package_of_the_same_name_is_still_scheduled(shop, site, name, turned_off):
    site.write(f"{name}/__init__.py", "")
    site.write(f"{name}/tasks.py", "import celery\n@celery.shared_task(name='theirs')\ndef a(): 1")
    shop.write(f"app.conf.imports = ['{name}.tasks']\napp.finalize()")
    worker, beat = shop.start()
    wait_for(shop.ticks, what="the app's task")

    assert ". theirs" in worker.output()
    assert (". alerts.dispatch" in worker.output()) == (name == "reconcile")
    for process in (worker, beat):
        [line] = [line for line in process.output().splitlines() if "hides Onebeat's" in line]
        assert f"`{name}`" in line and f"turns off Onebeat's {turned_off}." in line
        assert "Traceback" not in process.output()
    wait_for(lambda: site.onebeat("health", "worker", check=False).returncode == 0)
    done = site.onebeat("-A", "shop", "doctor", check=False)
    assert (done.returncode, done.stderr.count("\n"), "hides" in done.stderr) == (2, 1, True)
