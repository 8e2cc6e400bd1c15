"""The status page and an alert's page, in a real browser."""

import contextlib
import time

import pytest
from playwright.sync_api import expect

import alerts
from alerts import silences
from alerts.store import silences as stored_silences
from onebeat import jobs, runtime
from onebeat.jobs.report import RunStatus
from onebeat.jobs.schedules import Interval
from onebeat_ops.web.lanes import lay_out
from tests.ops.serving import HOSTILE, TOKEN, Server, assert_stays_text, chromium
from tests.rig import Answer

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def server(site):
    return Server(site.activate())


@pytest.fixture
def page(browser):
    # Without the page's own policy, so that it is the escaping that is tested.
    with browser.new_context(bypass_csp=True) as context:
        yield context.new_page()


def log_in(page, url, token=TOKEN):
    page.goto(url)
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Log in").click()


def test_a_browser_logs_in_and_follows_an_alert_to_its_story(browser, server, receiver):
    receiver.script(500)
    for _ in range(4):
        alerts.send("low_credits", 42, "Builder 42 has 3 credits left")
    receiver.wait_for_alerts()
    page, fetched, complaints = browser.new_page(), [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    log_in(page, server.url, "wrong")
    expect(page.get_by_role("alert")).to_have_text("That is not the token.")
    log_in(page, server.url)
    expect(page.locator("h1")).to_have_text("1 alert firing")
    expect(page.locator("#firing")).to_contain_text("3 repeats")
    page.get_by_role("link", name="Builder 42").click()
    expect(page.locator(".events .state")).to_have_text(["accepted", "attempt failed", "delivered"])

    story = page.url
    page.get_by_role("button", name="Log out").click()
    log_in(page, story)
    expect(page.locator("h1")).to_have_text("Builder 42 has 3 credits left")
    assert all(url.startswith(server.url) for url in fetched)
    assert not [text for text in complaints if "Content Security Policy" in text]
    page.close()


def test_hostile_text_stays_text_on_every_page_and_fits_a_phone(site, page, receiver, monkeypatch):
    monkeypatch.setenv("ONEBEAT_REPLICA", HOSTILE)
    server = Server(site.activate())
    ledger, now = runtime.current().ledger, time.time()
    receiver.script(Answer(410, body=HOSTILE))
    alerts.send(HOSTILE, "failed", HOSTILE)
    alerts.send(HOSTILE, HOSTILE, HOSTILE, body=HOSTILE + "x" * 500, labels={HOSTILE: HOSTILE})
    receiver.wait_for_alerts(kind=HOSTILE)
    silence = silences.new([silences.Matcher("subject", HOSTILE)], HOSTILE, HOSTILE, now, now + 600)
    ledger.write(lambda db: stored_silences.save(db, silence))

    def fail():
        raise RuntimeError(HOSTILE)

    with contextlib.suppress(RuntimeError):
        jobs.run(jobs.Job(HOSTILE, Interval(3600), fail))

    page.set_viewport_size({"width": 360, "height": 700})
    log_in(page, server.url)
    for section in ("#firing", "#jobs", "#failed", "#silences", ".verdict", ".lanes"):
        expect(page.locator(section)).to_contain_text(HOSTILE)
    links = page.locator("a.title").evaluate_all("links => links.map(link => link.href)")
    for url in (server.url, *set(links)):
        page.goto(url)
        assert_stays_text(page, times=3)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.goto(f"{server.url}/alert?key={HOSTILE}").status == 404
    assert_stays_text(page, times=0)


def test_a_wall_keeps_current_and_says_when_it_is_not(server, page):
    log_in(page, server.url)
    expect(page.locator(".verdict")).to_contain_text("No worker is alive")
    server.process.kill()
    expect(page.locator("#stale")).to_be_visible()
    alerts.send("service_down", "api", HOSTILE)
    server.process.start()
    expect(page.locator("h1")).to_have_text("1 alert firing")
    expect(page.locator("#stale")).to_be_hidden()
    assert_stays_text(page)


def _run(window, replica):
    return RunStatus("job", window, window - 60, replica, window, 1, "succeeded", None, {})


def test_each_window_is_drawn_in_its_replicas_lane_and_a_missed_one_is_a_gap():
    runs = [_run(6000, "b"), _run(5940, "a"), _run(5820, "a"), _run(60, "a")]
    marks = lay_out(runs, 6060, 6030).marks
    assert {name: [mark.left for mark in lane] for name, lane in marks.items()} == {
        "a": [90, 95],
        "b": [97.5],
    }
    [[last]] = lay_out(runs[:2], None, 90_000).marks.values()
    assert last.left == 0
    deploys = [_run(6000 - 60 * n, f"pod-{n}") for n in range(9)]
    assert list(lay_out(deploys, 6060, 6030).marks) == ["pod-0", "pod-1", "pod-2", "others"]
