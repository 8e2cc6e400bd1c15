"""`celery flower` with the add-on: real workers, and a real browser on the buttons."""

from playwright.sync_api import expect

from onebeat import runtime
from onebeat_ops import answers
from onebeat_ops.up.demo.simulator import Simulator, error
from tests.flower.running import LOGIN, ask, flower
from tests.ops.serving import HOSTILE, assert_stays_text
from tests.reconcile.world import World
from tests.rig import wait_for, wait_until_ready
from tests.rig.proxy import Proxy


def notes(site):
    return (site.folder / "notes").read_text().split()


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


def test_a_missing_secret_is_named(site, page):
    site.configure("""
        [reconcile]
        provider = {type = "e2b", api_key = "${THE_PROVIDERS_KEY}"}
    """)
    page.goto(flower(site) + "/onebeat")
    expect(page.locator("#problems")).to_contain_text("THE_PROVIDERS_KEY is not set")
    expect(page.locator("#reconcile")).to_contain_text("cannot be loaded")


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
