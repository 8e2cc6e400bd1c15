"""`celery flower` with the add-on: real workers, and a real browser on the buttons."""

import re
from urllib.parse import urlencode

import pytest
import urllib3
from playwright.sync_api import expect

from onebeat_ops.servers import HOST
from onebeat_ops.simulator import Simulator
from tests.ops.serving import HOSTILE, assert_stays_text, chromium
from tests.reconcile.world import World
from tests.rig import free_port, is_listening, wait_for, wait_until_ready

expect.set_options(timeout=40_000)

LOGIN = urllib3.make_headers(basic_auth="ops:secret")
OWN_APP = """
    import onebeat
    from celery import Celery

    app = Celery("shop", broker="{}")
    onebeat.install(app)
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_context(http_credentials={"username": "ops", "password": "secret"}) as context:
        yield context.new_page()


def flower(site, *flags, app="tasks", login=True):
    port = free_port()
    env = {"FLOWER_PORT": str(port)}
    if login:
        env |= {"FLOWER_BASIC_AUTH": "ops:secret", "FLOWER_ADDRESS": HOST}
    process = site.spawn("celery", "-A", app, "flower", *flags, name="flower", env=env)
    process.wait_until(lambda: is_listening(port))
    return f"http://{HOST}:{port}"


def ask(method, url, headers=None, **options):
    return urllib3.request(method, url, headers=headers, retries=False, timeout=60, **options)


def press(page, name, outcome):
    before = page.locator("#outcomes article").count()
    page.get_by_role("button", name=name).click()
    expect(page.locator("#outcomes article")).to_have_count(before + 1)
    latest = page.locator("#outcomes article").first
    expect(latest.locator(".badge")).to_have_text(outcome)
    return latest


def form_of(url, headers):
    """Posts a press as the page's own form would, but for what the test changes."""
    reply = ask("GET", url, headers)
    token = re.search(r'name="_xsrf" value="([^"]+)"', reply.data.decode())[1]
    cookie = {"Cookie": reply.headers["Set-Cookie"].partition(";")[0]}

    def post(more=None, **fields):
        body = urlencode({"_xsrf": token, "task": "alerts.dispatch", "severity": "P3"} | fields)
        kind = {"Content-Type": "application/x-www-form-urlencoded"}
        return ask("POST", url, headers | cookie | kind | (more or {}), body=body).status

    return post


def wait_for_events(url):
    """Flower turns the workers' events on a few seconds after it starts."""

    def is_seen():
        ask("POST", f"{url}/api/task/async-apply/alerts.dispatch", LOGIN)
        return ask("GET", f"{url}/api/tasks", LOGIN).json()

    wait_for(is_seen, what="Flower to see a task")


def test_each_button_does_its_work_and_hostile_text_stays_text(site, receiver, page, tmp_path):
    with Simulator() as simulator:
        world = World(site, simulator, f"sqlite:///{tmp_path / 'app.db'}")
        world.configure(every="365d")
        sandbox = world.project("running", "paused")
        site.configure("""
            [checks.low_credits]
            every = "365d"
            query = "select 42 as subject"
            [checks.broken]
            every = "365d"
            query = '''select * from "<img src=x onerror=window.pwned=1>" '''
        """)
        worker = site.worker(wait=False)
        url = flower(site)
        wait_until_ready(worker)
        page.goto(url)
        page.get_by_role("link", name="Onebeat").click()

        expect(press(page, "Preview reconcile", "previewed")).to_contain_text("running -> paused")
        assert world.statuses() == {sandbox: "running"}
        press(page, "Run reconcile now", "ran")
        assert world.statuses() == {sandbox: "paused"}
        press(page, "Run reconcile now", "ran")  # Now means now, though this window is done.
        assert simulator.requests["listing"] == 3

        press(page, "Run low_credits now", "ran")
        assert receiver.wait_for_alerts(1, "low_credits")[0]["subject"] == "42"
        expect(press(page, "Run broken now", "failed")).to_contain_text("<img src=x onerror=")
        assert_stays_text(page, times=0)

        wait_for_events(url)
        press(page, "Send a test alert", "accepted")
        page.get_by_label("Title").fill(HOSTILE)
        sent = press(page, "Send a test alert", "accepted")
        assert receiver.wait_for_alerts(2, "test_alert")[1]["title"] == HOSTILE
        sent.get_by_role("link").click()
        expect(page.locator("#task-page")).to_contain_text("<script>window.pwned=1</script>")
        assert_stays_text(page, times=0)

        for task, keywords, outcome in [
            ("alerts.dispatch", {"kind": "deploy_failed"}, "accepted"),
            ("reconcile.preview", {}, "previewed"),
            ("reconcile.run", {}, "skipped"),
            ("checks.low_credits", {"force": True}, "ran"),
        ]:
            reply = ask("POST", f"{url}/api/task/apply/{task}", LOGIN, json={"kwargs": keywords})
            assert next(iter(reply.json()["result"].items())) == ("outcome", outcome)
        world.engine.dispose()


def test_the_buttons_need_the_login_and_refuse_other_sites(site, redis_server):
    url = flower(site) + "/onebeat"
    assert ask("GET", url).status == 401
    post = form_of(url, LOGIN)
    assert post({"authorization": ""}) == 401
    assert post(_xsrf="") == 403
    assert post({"Sec-Fetch-Site": "same-site"}) == 403
    assert post({"Origin": "https://example.com"}) == 403
    assert post(task="celery.backend_cleanup") == post(severity="P9") == 400
    assert "frame-ancestors 'none'" in ask("GET", url, LOGIN).headers["Content-Security-Policy"]
    assert b"<article" not in ask("GET", url, LOGIN).data

    redis_server.kill()
    assert post() == 303
    wait_for(lambda: b">not sent<" in ask("GET", url, LOGIN).data, what="the failure to be shown")


def test_without_a_login_flower_stays_on_loopback(site):
    # The address is read from a Flower that is built and not started, so a fault opens nothing.
    address = """
        import sys, importlib, celery.bin.celery
        from flower import command
        app = command.Flower(capp=importlib.import_module(sys.argv[1]).app, **command.settings)
        print(repr(app.options.address), bool(app.default_router.reverse_url("onebeat")))
    """
    site.write("other.py", "import celery; app = celery.Celery()")
    assert site.python(address, "other").stdout == "'' False\n"
    assert site.python(address, "tasks").stdout == "'127.0.0.1' True\n"

    url = flower(site, login=False) + "/onebeat"
    post = form_of(url, {})
    assert post({"Sec-Fetch-Site": "cross-site"}) == post(_xsrf="") == 403
    assert post({"Host": "rebound.example.com"}) == 403
    assert post() == 303


def test_a_read_only_flower_starts_nothing(site):
    assert form_of(flower(site, "--read_only") + "/onebeat", LOGIN)() == 403


def test_a_users_own_app_gets_the_page_under_its_prefix(site, redis_server, receiver, page):
    site.write("shop.py", OWN_APP.format(redis_server.url))  # It stores no results.
    worker = site.worker(app="shop", wait=False)
    url = flower(site, "--url_prefix=flower", app="shop") + "/flower"
    wait_until_ready(worker)
    wait_for_events(url)
    page.goto(f"{url}/onebeat")
    expect(press(page, "Send a test alert", "done")).to_contain_text("'outcome': 'accepted'")
    assert receiver.wait_for_alerts()[0]["kind"] == "test_alert"
