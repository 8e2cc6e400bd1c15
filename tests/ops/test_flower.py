"""`celery flower` with the add-on: real workers, and a real browser on the buttons."""

import re
from urllib.parse import urlencode

import pytest
import urllib3
from playwright.sync_api import expect

from onebeat import runtime
from onebeat_ops import answers
from onebeat_ops.servers import HOST
from onebeat_ops.up.demo.simulator import Simulator, error
from tests.ops.serving import HOSTILE, assert_stays_text, chromium
from tests.reconcile.world import World
from tests.rig import free_port, is_listening, wait_for, wait_until_ready
from tests.rig.proxy import Proxy

expect.set_options(timeout=40_000)

LOGIN = urllib3.make_headers(basic_auth="ops:secret")
# It stores no results.
SHOP = """
    import os, pathlib
    import onebeat
    from celery import Celery
    from onebeat.jobs import control

    app = Celery("shop", broker="{}")
    app.conf.beat_scheduler = "onebeat:Scheduler"
    onebeat.install(app)
    control.START_WITHIN = float(os.environ.get("START_WITHIN", 60))
    YEAR = 365 * 86400

    @app.task
    def note(word):
        if word == "broken":
            raise ValueError("the printer is on fire")
        with pathlib.Path("notes").open("a") as notes:
            print(word, file=notes)

    @app.task(base=onebeat.WindowTask, safe_to_repeat=False)
    def charge():
        note("charged")

    tenants = range(int(os.environ.get("MORE", 0)))
    words = ["invoices", "broken", *(f"tenant-{{n}}" for n in tenants)]
    app.conf.beat_schedule = {{
        **{{word: {{"task": "shop.note", "schedule": YEAR, "args": [word]}} for word in words}},
        "charge": {{"task": "shop.charge", "schedule": YEAR}},
    }}
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_context(http_credentials={"username": "ops", "password": "secret"}) as context:
        yield context.new_page()


@pytest.fixture
def shop(site, redis_server):
    """The app's name. Its tasks write their words to the file `notes`."""
    site.write("shop.py", SHOP.format(redis_server.url))
    site.write("notes", "")
    return "shop"


def notes(site):
    return (site.folder / "notes").read_text().split()


def flower(site, *flags, app="tasks", login=True, **env):
    port = free_port()
    env["FLOWER_PORT"] = str(port)
    if login:
        env |= {"FLOWER_BASIC_AUTH": "ops:secret", "FLOWER_ADDRESS": HOST}
    process = site.spawn("celery", "-A", app, "flower", *flags, name="flower", env=env)
    process.wait_until(lambda: is_listening(port))
    return f"http://{HOST}:{port}"


def ask(method, url, headers=None, **options):
    return urllib3.request(method, url, headers=headers, retries=False, timeout=60, **options)


def press(page, name, outcome):
    """Only what succeeded may be green."""
    before = page.locator("#outcomes article").count()
    page.get_by_role("button", name=name).click()
    expect(page.locator("#outcomes article")).to_have_count(before + 1)
    latest = page.locator("#outcomes article").first
    expect(latest.locator(".badge")).to_have_text(outcome)
    is_green = "text-bg-success" in latest.locator(".badge").get_attribute("class")
    assert is_green == (outcome in ("succeeded", "delivered", "previewed"))
    return latest


def refusal(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name).click()
    return page.locator("#refusal")


def form_of(url, headers):
    """Posts a press as the page's own form would, but for what the test changes."""
    reply = ask("GET", url, headers)
    token = re.search(r'name="_xsrf" value="([^"]+)"', reply.data.decode())[1]
    cookie = {"Cookie": reply.headers["Set-Cookie"].partition(";")[0]}

    def post(more=None, **fields):
        usual = {"_xsrf": token, "token": "one", "press": "test alert", "severity": "P3"}
        body = urlencode(usual | fields)
        kind = {"Content-Type": "application/x-www-form-urlencoded"}
        return ask("POST", url, headers | cookie | kind | (more or {}), body=body).status

    return post


def wait_for_events(url):
    """Flower turns the workers' events on a few seconds after it starts."""

    def is_seen():
        ask("POST", f"{url}/api/task/async-apply/celery.accumulate", LOGIN)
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
        press(page, "Run reconcile now", "succeeded")
        assert world.statuses() == {sandbox: "paused"}
        press(page, "Run reconcile now", "succeeded")  # Now means now, though this window is done.
        assert simulator.requests["listing"] == 3

        press(page, "Run now: checks.low_credits", "succeeded")
        assert receiver.wait_for_alerts(1, "low_credits")[0]["subject"] == "42"
        expect(press(page, "Run now: checks.broken", "failed")).to_contain_text(
            "<img src=x onerror="
        )
        assert_stays_text(page, times=0)

        wait_for_events(url)
        press(page, "Send a test alert", "delivered")
        page.get_by_label("Title").fill(HOSTILE)
        sent = press(page, "Send a test alert", "delivered")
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

        # What went wrong is never green.
        page.goto(f"{url}/onebeat")
        world.projects(12, "running", "paused")
        simulator.before = lambda route, target: error(500) if route == "get" else None
        preview = press(page, "Preview reconcile", "problem")
        expect(preview).to_contain_text("E2B answered 500")
        expect(preview).to_contain_text("And 4 more")
        expect(press(page, "Run reconcile now", "incomplete")).to_contain_text("skipped: 12")
        simulator.before = lambda route, target: None
        world.projects(30, "running", "gone")
        preview = press(page, "Preview reconcile", "problem")
        expect(preview).to_contain_text("The guard would stop this pass: 30 of")
        expect(preview).to_contain_text("And 22 more")
        expect(press(page, "Run reconcile now", "failed")).to_contain_text("nothing was written")
        world.engine.dispose()


def test_the_buttons_need_the_login_and_refuse_other_sites(site):
    url = flower(site) + "/onebeat"
    assert ask("GET", url).status == 401
    post = form_of(url, LOGIN)
    assert post({"authorization": ""}) == 401
    assert post(_xsrf="") == 403
    assert post({"Sec-Fetch-Site": "same-site"}) == 403
    assert post({"Origin": "https://example.com"}) == 403
    assert post(job="celery.chord") == post(job="\0") == post(press="other") == 400
    assert post(severity="P9") == post(token="") == 400
    assert "frame-ancestors 'none'" in ask("GET", url, LOGIN).headers["Content-Security-Policy"]
    assert b"<article" not in ask("GET", url, LOGIN).data

    assert {post(token=number) for number in range(21)} == {303}
    listed = ask("GET", url, LOGIN).data
    assert listed.count(b"<article") == 20
    assert b"Only the latest 20 presses" in listed


def test_without_a_login_flower_stays_on_loopback_even_with_bad_settings(site, shop):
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

    site.configure(retension="1d")
    assert site.python(address, shop).stdout == "'127.0.0.1' True\n"
    url = flower(site, app=shop, login=False) + "/onebeat"
    assert b"retension" in ask("GET", url).data
    assert form_of(url, {})() == 400


def test_a_missing_secret_is_named(site, page):
    site.configure("""
        [reconcile]
        provider = {type = "e2b", api_key = "${THE_PROVIDERS_KEY}"}
    """)
    page.goto(flower(site) + "/onebeat")
    expect(page.locator("#problems")).to_contain_text("THE_PROVIDERS_KEY is not set")
    expect(page.locator("#reconcile")).to_contain_text("cannot be loaded")


def test_a_read_only_flower_starts_nothing(site):
    assert form_of(flower(site, "--read_only") + "/onebeat", LOGIN)() == 403


def test_an_app_without_results_gets_true_outcomes_under_its_prefix(site, shop, receiver, page):
    worker = site.worker(app=shop, wait=False)
    url = flower(site, "--url_prefix=flower", app=shop) + "/flower"
    wait_until_ready(worker)
    page.goto(f"{url}/onebeat")
    expect(press(page, "Run now: invoices", "succeeded")).to_contain_text("ops")
    expect(press(page, "Run now: broken", "failed")).to_contain_text("the printer is on fire")
    press(page, "Run now: shop.charge", "succeeded")
    press(page, "Run now: shop.charge", "skipped")  # It is not safe to repeat.
    site.onebeat("pause", "invoices")
    expect(page.locator("#jobs")).to_contain_text("paused")
    expect(refusal(page, "Run now: invoices")).to_contain_text("invoices is paused")
    assert notes(site) == ["invoices", "charged"]

    expect(press(page, "Send a test alert", "delivered")).to_contain_text("ops: delivered")
    assert receiver.wait_for_alerts(1, "test_alert")
    receiver.script(*[400] * 20)
    expect(press(page, "Send a test alert", "failing")).to_contain_text("400")
    site.onebeat("silence", "add", "test_alert", "--for", "1h", "--reason", "enough tests")
    expect(press(page, "Send a test alert", "silenced")).to_contain_text("enough tests")

    site.activate()
    assert {
        (each.author, each.via) for each in answers.activity(runtime.current(), via="flower")
    } == {("ops", "flower")}
    site.processes[1].kill()
    expect(page.locator("#stale")).to_be_visible()


def test_a_double_click_on_a_slow_network_does_it_once(site, shop, receiver, page):
    worker = site.worker(app=shop, wait=False)
    url = flower(site, app=shop)
    wait_until_ready(worker)
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request))
    with Proxy(url, round_trip=0.1) as proxy:
        page.goto(f"{proxy.url}/onebeat")
        page.get_by_label("Severity").select_option("P0")
        for count, name in enumerate(["Send a test alert", "Run now: invoices"], 1):
            button = page.get_by_role("button", name=name)
            posts.clear()  # Two submits follow, the second before the first's answer.
            button.evaluate("it => { it.click(); setTimeout(() => it.click(), 70) }")
            expect(page.locator("#outcomes .text-bg-success")).to_have_count(count)
            assert len(posts) == 2
            # A slower double click, whose second click lands on the next page.
            button.scroll_into_view_if_needed()
            button.hover()
            page.mouse.down(click_count=2)
            page.mouse.up(click_count=2)
        press(page, "Run now: broken", "failed")
    assert page.locator("#outcomes article").count() == 3
    assert [alert["severity"] for alert in receiver.alerts("test_alert")] == ["P0"]
    assert notes(site) == ["invoices"]


def test_a_press_with_no_worker_says_so_and_expires(site, shop, receiver, page):
    page.goto(flower(site, app=shop, START_WITHIN="3") + "/onebeat")
    for name in ("Send a test alert", "Run now: invoices"):
        expect(press(page, name, "waiting")).to_contain_text("No worker is alive")
    expect(page.locator("#outcomes .badge")).to_have_text(["expired", "expired"])

    worker = site.worker(app=shop)
    worker.wait_until(lambda: worker.output().count("Discarding revoked task") == 2)
    assert notes(site) == receiver.alerts("test_alert") == []
    page.reload()
    expect(page.locator("#outcomes .badge")).to_have_text(["expired", "expired"])


def test_a_press_with_a_store_down_names_it_and_says_what_may_have_gone(
    site, shop, redis_server, postgres_proxy, page
):
    site.configure(database_url=postgres_proxy.url)
    page.goto(flower(site, app=shop) + "/onebeat")
    postgres_proxy.cut()
    expect(refusal(page, "Run now: invoices")).to_contain_text("The ledger is unavailable")
    expect(refusal(page, "Send a test alert")).to_contain_text("may have gone")
    expect(page.locator("#outcomes")).to_contain_text("cannot be read")
    postgres_proxy.start()
    expect(page.locator("#outcomes")).to_contain_text("What each press does")

    redis_server.kill()
    page.get_by_label("Title").fill("Kept")
    expect(refusal(page, "Send a test alert")).to_contain_text("did not reach Redis")
    expect(page.get_by_label("Title")).to_have_value("Kept")
    waiting = press(page, "Run now: invoices", "waiting")
    expect(waiting).to_contain_text("Redis is unavailable")
    expect(waiting).to_contain_text("can still start")


def test_thousands_of_jobs_are_cut_and_search_finds_each(site, shop, page):
    beat = site.beat(app=shop, wait=False, env={"MORE": "3000"})
    url = flower(site, app=shop, MORE="2000")  # The rest are known only from the ledger.
    wait_until_ready(beat)
    page.goto(f"{url}/onebeat")
    expect(page.locator("#jobs button")).to_have_count(50)
    expect(page.locator("#jobs")).to_contain_text("Only the first 50 are shown")
    for name in ("tenant-1999", "tenant-2999"):
        page.get_by_role("searchbox").fill(name.upper())
        page.get_by_role("button", name="Search").click()
        expect(page.locator("#jobs bdi")).to_have_text([name])
        press(page, f"Run now: {name}", "waiting")
        expect(page.locator("#jobs")).not_to_contain_text("Only the first")
