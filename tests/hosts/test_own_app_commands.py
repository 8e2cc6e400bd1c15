"""`onebeat -A APP`."""

import json

from tests.rig import wait_for


def keep_the_settings_in_the_app(shop, receiver, **own):
    own["channels"] = {"ops": {"type": "webhook", "url": receiver.url}}
    shop.write(f"print('loading')\napp.conf.onebeat = {own}")
    shop.site.config.unlink()
    del shop.site.env["ONEBEAT_CONFIG"]


def test_commands_use_the_apps_own_settings(shop, site, receiver, database_url):
    keep_the_settings_in_the_app(shop, receiver, database_url=database_url)
    site.onebeat("-A", "shop", "send", "disk")
    receiver.wait_for_alerts(1, "disk")
    status = json.loads(site.onebeat("status", "--json", env={"ONEBEAT_APP": "shop:app"}).stdout)
    assert status["redis"]["up"] and status["ledger"]["up"]
    findings = json.loads(site.onebeat("-A", "shop", "doctor", "--json").stdout)
    assert {"broker_url", "channels.ops"} <= {f["name"] for f in findings if f["state"] == "ok"}


def test_up_runs_the_app(shop, site, receiver):
    keep_the_settings_in_the_app(shop, receiver)
    up = site.spawn("onebeat", "-A", "shop", "up", "--replicas", 1)
    up.wait_for_text("Onebeat is up")
    wait_for(shop.ticks, what="the app's task")
    assert site.settings["redis_url"] in up.output()
    up.stop()


def test_an_app_that_cannot_be_loaded_is_one_line(site):
    site.write("broken.py", "import os; os.environ['SECRET_KEY']")
    for name, cause in (("shpo", "No module named 'shpo'"), ("broken", "KeyError: 'SECRET_KEY'")):
        done = site.onebeat("-A", name, "status", check=False)
        assert (done.returncode, done.stderr.count("\n"), cause in done.stderr) == (2, 1, True)
