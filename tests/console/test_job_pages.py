"""Jobs and reconcile in the console, with a real worker and beat."""

import re

from playwright.sync_api import expect

import onebeat
from onebeat_ops.up.demo.simulator import Simulator
from tests.console.browsing import done, log_in, press, refresh
from tests.ops.serving import Server
from tests.reconcile.world import World
from tests.rig import wait_for, wait_until_ready

SHOP = """
    import onebeat
    from celery import Celery
    from celery.schedules import crontab

    app = Celery("shop", broker="{broker}")
    app.conf.timezone = "Asia/Tokyo"
    app.conf.beat_schedule = dict(
        invoices=dict(task="shop.invoices", schedule=crontab(0, 9, "*", 1, 7)),
        sync=dict(task="shop.sync", schedule=1),
    )
    app.conf.beat_scheduler = "onebeat:Scheduler"
    onebeat.install(app)

    @app.task(name="shop.invoices")
    def invoices():
        pass

    @app.task(name="shop.sync")
    def sync():
        raise ConnectionError("x" * 600 + " the cause")
"""


def test_a_plain_task_is_seen_failing_and_is_paused_resumed_and_run(site, redis_server, new_page):
    site.write("shop.py", SHOP.format(broker=redis_server.url))
    server = Server(site.activate(), wait=False)
    worker, beat = site.worker(app="shop", concurrency=1, wait=False), site.beat(app="shop")
    wait_until_ready(worker)
    page = new_page(base_url=server.wait().url, timezone_id="Europe/London")
    log_in(page, "/")
    wait_for(lambda: refresh(page) or "failing" in page.locator(".verdict").inner_text())

    page.goto("/jobs?state=trouble")
    page.locator("#list .title").click()
    expect(page.locator("#durations rect.bad").first).to_be_visible()
    page.get_by_text("The whole error").first.click()
    refresh(page)
    expect(page.locator("details[open] pre")).to_contain_text("x the cause")
    press(page, "Pause")
    expect(page.locator("#due")).to_contain_text("Not while it is paused")
    press(page, "Resume")
    page.goto("/report")
    expect(page.locator("#failures")).to_contain_text("sync")

    page.goto("/jobs?q=INVOICE")
    page.locator("#list .title").click()
    expect(page.locator("#due p").first).to_have_text(
        re.compile(r"01 Jul.*09:00:00 JST\s.*01:00 BST")
    )
    press(page, "Run now")
    wait_for(lambda: refresh(page) or "succeeded" in page.locator("#runs").inner_text())
    beat.stop()
    press(page, "Run now")
    expect(page.locator("main [role=alert]")).to_have_text("No beat is alive to publish the run.")
    assert done() == [("on-call", action, "done") for action in ("pause", "resume", "run")]


def test_an_approval_is_only_for_the_diff_that_was_seen(site, new_page, tmp_path):
    with Simulator() as provider:
        world = World(site.activate(), provider, f"sqlite:///{tmp_path / 'app.db'}")
        server = Server(site, wait=False)
        world.projects(5)
        gone = world.projects(15, really="gone")
        site.onebeat("run", "reconcile", check=False)
        page = new_page(base_url=server.wait().url)
        log_in(page, "/job?name=reconcile.run")
        page.get_by_role("link", name="See its diff").click()
        assert sorted(page.locator("#diff code").all_inner_texts()) == sorted(gone)

        world.projects(1, really="gone")
        site.onebeat("run", "reconcile", "--force", check=False)
        press(page, "Approve these 15")
        expect(page.locator("main [role=alert]")).to_contain_text("have changed since")
        page.get_by_role("link", name="Go back").click()
        press(page, "Approve these 16")
        expect(page.get_by_role("status")).to_contain_text("approved: 16")
        assert world.run().stop is None


def test_stored_entries_are_searched_and_paged_before_their_first_run(site, new_page):
    server = Server(site.activate(), wait=False)
    onebeat.schedule_many(onebeat.Entry(f"sync-{n:03}", "crm.sync", every="1d") for n in range(60))
    onebeat.schedule("weekly", "reports.send", cron="0 9 * * 1", timezone="Asia/Tokyo")
    page = new_page(base_url=server.wait().url)
    log_in(page, "/jobs?state=stored&q=crm")
    page.get_by_role("link", name="Next page").click()
    expect(page.locator("#list .title")).to_have_text([f"sync-{n:03}" for n in range(50, 60)])
    page.locator("[data-all]").check()
    press(page, "Pause")
    expect(page.locator("#list .state")).to_have_text(["paused"] * 10)
    page.goto("/job?name=weekly")
    expect(page.locator("#due p").first).to_have_text(re.compile("Mon .* 09:00:00 JST"))
