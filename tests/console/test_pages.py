"""The console tells the truth and lets people act, in a real browser."""

import contextlib
import re
import time
from datetime import datetime, timedelta
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from playwright.sync_api import expect

import alerts
from alerts import Alert
from benchmarks.operations import fill
from onebeat import jobs, runtime
from onebeat.jobs.schedules import Interval
from onebeat_ops import actions, answers
from tests.console.browsing import PHONE, done, log_in, press, refresh, tls_proxy
from tests.ops.serving import HOSTILE, assert_stays_text
from tests.rig import Answer, Proxy, wait_for

ARABIC = "تعذر الاتصال بقاعدة البيانات db-1"
LONG_ERROR = "while sending " + "a-long-path/" * 30 + " the cause: disk full"


def fail(name, words):
    def work():
        raise RuntimeError(words)

    with contextlib.suppress(RuntimeError):
        jobs.run(jobs.Job(name, Interval(3600), work))


def every_page(page, url):
    """The titles on each page of a list."""
    page.goto(url)
    titles = page.locator("#list .title").all_inner_texts()
    while page.locator("[rel=next]").count():
        page.goto(page.locator("[rel=next]").get_attribute("href"))
        titles += page.locator("#list .title").all_inner_texts()
    return titles


def test_a_messages_link_through_a_tls_proxy_is_acknowledged_with_one_tap(
    console, new_page, tmp_path
):
    with tls_proxy(tmp_path, console.server.url) as address:
        console.site.configure(public_url=address)
        for _ in range(2):
            latest = alerts.send("down", "eu", "x " * 400, severity="P0")
        link = console.receiver.wait_for_alerts()[0]["url"]
        phone, missing = new_page(ignore_https_errors=True, **PHONE), []
        phone.on("response", lambda reply: reply.status == 404 and missing.append(reply.url))
        log_in(phone, link)
        button = phone.get_by_role("button", name="Acknowledge")
        expect(button).to_be_in_viewport(ratio=1)
        button.tap()
        expect(phone.locator("#about")).to_contain_text("acknowledged by on-call")
        expect(phone).to_have_url(link)
        [login] = [each for each in phone.context.cookies() if each["name"] == "onebeat_login"]
        assert (login["secure"], login["path"]) == (True, "/onebeat")

        phone.goto(f"{address}/incidents/{latest.id}")
        expect(phone).to_have_url(link)
        for name in phone.locator(".top nav a").all_inner_texts():
            phone.locator(".top").get_by_role("link", name=name).tap()
            expect(phone.locator(".top [aria-current]")).to_have_text(name)
        press(phone, "Log out")
        expect(phone).to_have_url(f"{address}/login")
    console.site.configure(public_url=None)
    assert missing == [] and done() == [("on-call", "acknowledge", "done")]


def test_search_filters_and_paging_reach_every_incident_and_failed_delivery(page):
    fill(runtime.current(), 601)
    page.goto("/")
    expect(page.locator("h1")).to_have_text("601 incidents firing")
    assert len(set(every_page(page, "/incidents"))) == 601
    assert len(set(every_page(page, "/deliveries"))) == 60
    page.goto("/incidents?kind=low_credits")
    page.keyboard.press("/")
    page.keyboard.type("builder 417\n")
    expect(page.locator("#list .title")).to_have_text(["Builder 417 needs a look"])
    assert "kind=low_credits" in page.url and "q=builder+417" in page.url
    for query in ("after=x", "state=x", "severity=P9", "kind=%01"):
        assert page.goto(f"/incidents?{query}").status == 400
    assert page.goto("/incidents?q=%00&endpoint=1&_scheme=x&self=1").status == 200


def test_a_page_stays_current_while_selection_focus_ticks_and_typing_survive(page):
    alerts.send("disk", 1, "The first")
    page.goto("/incidents")
    page.get_by_role("searchbox").fill("half a wor")
    page.get_by_label("Select The first").check()
    page.get_by_role("link", name="The first").focus()
    page.evaluate("getSelection().selectAllChildren(document.activeElement)")
    alerts.send("disk", 2, "The second", severity="P1")
    expect(page.locator("#list .title")).to_have_text(["The second", "The first"])
    alerts.send("disk", 1, "The first", severity="P0")  # Its row moves.
    refresh(page)
    expect(page.locator("#list .title")).to_have_text(["The first", "The second"])
    state = "[getSelection().toString(), document.activeElement.textContent]"
    assert page.evaluate(state) == ["The first"] * 2
    assert [box.is_checked() for box in page.locator(".tick input").all()] == [True, False]
    expect(page.get_by_role("searchbox")).to_have_value("half a wor")


def test_an_incident_has_the_same_count_everywhere_with_times_in_the_readers_zone(
    console, new_page
):
    for _ in range(25):
        alerts.send("fire", 1, "Fire", severity="P0")
    page = new_page(base_url=console.server.url, timezone_id="Asia/Tokyo")
    log_in(page, "/")
    for url in ("/", "/incidents"):
        page.goto(url)
        expect(page.locator("main")).to_contain_text("25 times")
    page.get_by_role("link", name="Fire", exact=True).click()
    expect(page.locator("#times")).to_have_text("25 times")
    [incident] = answers.firing(runtime.current()).alerts
    for at in (incident.opened_at, incident.seen_at):
        there = datetime.fromtimestamp(at, ZoneInfo("Asia/Tokyo"))
        expect(page.locator("#facts")).to_contain_text(f"{there:%H:%M:%S} JST")
    page.get_by_role("link", name="Show earlier").click()
    expect(page.locator(".events .state", has_text="accepted")).to_have_count(25)


def test_a_double_click_on_a_slow_network_acts_once(console, new_page):
    with Proxy(console.server.url, round_trip=0.2) as slow:
        page = new_page(base_url=slow.url)
        log_in(page, "/silences/new?kind=disk&reason=moving")
        posts = []
        page.on("request", lambda asked: asked.method == "POST" and posts.append(asked))
        twice = "button => { button.click(); setTimeout(() => button.click(), 150) }"
        page.get_by_role("button", name="Silence", exact=True).evaluate(twice)
        expect(page.get_by_role("status")).to_contain_text("Silenced kind=disk for 2h.")
    assert len(posts) == 2 and done() == [("on-call", "silence", "done")]
    assert len(answers.status(runtime.current()).silences) == 1


def test_after_a_rows_button_the_keyboard_goes_on_from_that_row(page):
    alerts.send_many([Alert("disk", 1, "The first"), Alert("disk", 2, "The second")])
    page.goto("/incidents")
    press(page, "Acknowledge", page.locator("#list li", has_text="The first"))
    expect(page.get_by_role("link", name="The first")).to_be_focused()


def test_a_selection_is_acknowledged_silenced_and_resolved_from_the_keyboard(page):
    def with_all(button):
        page.goto("/incidents?kind=disk")
        page.locator("[data-all]").focus()
        page.keyboard.press("Space")
        while page.evaluate("document.activeElement.textContent") != button:
            page.keyboard.press("Tab")
        with page.expect_navigation():
            page.keyboard.press("Enter")

    alerts.send_many([Alert("disk", 1), Alert("disk", 2, severity="P0"), Alert("other", 1)])
    with_all("Acknowledge")
    expect(page.locator("#list .mark")).to_have_text(["acknowledged by on-call"] * 2)
    with_all("Silence…")
    expect(page.locator("#preview h2")).to_have_text(
        [re.compile("hold 1 open incident"), re.compile("A P0 still goes out")]
    )
    page.get_by_label("Reason").fill("moving")
    page.get_by_label("Hold the P0").check()
    press(page, "Silence")  # Its conditions have changed, so it shows them first.
    expect(page.locator("#preview h2")).to_contain_text("hold 2 open incidents")
    press(page, "Silence")
    expect(page.locator("#list li")).to_have_count(2)
    press(page, "End", page.locator("#list li"))
    expect(page.locator("#list li")).to_have_count(1)
    with_all("Resolve")
    assert [each.kind for each in answers.firing(runtime.current()).alerts] == ["other"]
    actions_done = ["acknowledge"] * 2 + ["silence"] * 2 + ["end silence"] + ["resolve"] * 2
    assert done() == [("on-call", action, "done") for action in actions_done]
    page.goto("/activity?q=resolved")
    expect(page.locator("#list li")).to_have_count(2)


def test_a_refusal_says_why_and_keeps_what_was_typed(console, new_page):
    page = new_page(base_url=console.server.url, timezone_id="Asia/Tokyo")
    log_in(page, "/silences/new")
    start = (datetime.now(ZoneInfo("Asia/Tokyo")) + timedelta(days=1)).replace(second=0)
    typed = {"Reason": "a move & more", "For": "3 hours", "From": f"{start:%Y-%m-%dT%H:%M}"}

    def shows(fault):
        expect(page.locator("main [role=alert]")).to_contain_text(fault)
        for label, value in typed.items():
            expect(page.get_by_label(re.compile(f"^{label}")).first).to_have_value(value)

    for label, value in typed.items():
        page.get_by_label(re.compile(f"^{label}")).fill(value)
    page.get_by_label("Labels").fill("host=~(")
    press(page, "Show what it would hold")
    shows("is not a regular expression")
    page.get_by_label("Labels").fill("host=~db-.*")
    press(page, "Show what it would hold")
    console.links["ledger"].cut()
    press(page, "Silence")
    shows("The ledger is unavailable")
    console.links["ledger"].start()
    wait_for(lambda: console.server.ask("GET", "/silences").status == 200)
    page.context.clear_cookies(name="onebeat_login")
    press(page, "Show what it would hold")
    expect(page.locator("main [role=alert]")).to_contain_text("Your login has ended")
    log_in(page)
    press(page, "Silence")
    [silence] = answers.status(runtime.current()).silences
    assert (silence.reason, silence.author) == ("a move & more", "on-call")
    assert silence.starts_at == int(start.timestamp()) == silence.ends_at - 3 * 3600


def test_a_failing_channel_clears_once_its_deliveries_are_retried_or_resolved(console, page):
    console.receiver.answer = Answer(410)
    for subject in (1, 2):
        alerts.send("disk", subject, f"Disk {subject}")
    wait_for(lambda: answers.failed(runtime.current()).count.number == 3)  # With the report.
    console.receiver.answer = Answer(200)
    page.goto("/")
    expect(page.locator(".verdict")).to_contain_text("Deliveries to ops have failed")
    page.locator("#channels").get_by_role("link", name="failing").click()
    page.get_by_label("Select Disk 1").check()
    press(page, "Retry")
    assert [each["subject"] for each in console.receiver.wait_for_alerts(kind="disk")] == ["1"]
    alerts.resolve("disk", 2)
    alerts.resolve("onebeat_delivery_failed", "ops")
    page.goto("/")
    expect(page.locator(".verdict")).not_to_contain_text("Deliveries")
    expect(page.locator("#failed")).to_contain_text("None.")


def test_with_the_ledger_down_a_page_names_it_and_recovers(console, page, new_page):
    url = f"/incidents/{alerts.send('disk', 1, 'Disk full', severity='P1').id}"
    page.goto(url)
    console.links["ledger"].cut()
    refresh(page)
    expect(page.locator("#stale")).to_contain_text("The ledger is unavailable")
    newcomer = new_page(base_url=console.server.url)
    log_in(newcomer, url)
    expect(newcomer.locator("main")).to_contain_text("The ledger is unavailable")
    press(page, "Acknowledge")
    expect(page.locator("main [role=alert]")).to_contain_text("The ledger is unavailable")

    console.links["ledger"].start()
    expect(newcomer.locator("h1")).to_have_text("Disk full")
    press(page, "Try again")
    press(newcomer, "Resolve")
    assert [action for _, action, _ in done()] == ["acknowledge", "resolve"]


def test_with_redis_down_a_page_says_what_it_lacks_and_still_acts(console, page):
    url = f"/incidents/{alerts.send('disk', 1, severity='P1').id}"
    console.links["Redis"].cut()
    page.goto("/")
    expect(page.locator(".verdict")).to_contain_text("Redis is unavailable")
    page.goto("/jobs")
    expect(page.locator("#outage")).to_contain_text("Redis is down")
    page.goto(url)
    expect(page.locator("#times")).to_have_text("1 time, or more: Redis is down")
    press(page, "Acknowledge")
    expect(page.locator("#about")).to_contain_text("acknowledged by on-call")


def test_a_wall_says_when_the_server_is_away(console, new_page):
    with Proxy(console.server.url) as link:
        page = new_page()
        log_in(page, link.url)
        link.cut()
        refresh(page)
        expect(page.locator("#stale")).to_contain_text("The server does not answer")
        alerts.send("disk", 1)
        link.start()
        expect(page.locator("h1")).to_have_text("1 incident firing")
        expect(page.locator("#stale")).to_be_hidden()


def test_hostile_long_and_odd_text_is_readable_and_reachable_on_a_phone(console, new_page):
    console.receiver.script(Answer(410, body=HOSTILE))
    alerts.send(HOSTILE, "failed", HOSTILE)
    wait_for(lambda: answers.failed(runtime.current()).deliveries)
    odd = Alert(
        HOSTILE, HOSTILE, HOSTILE, HOSTILE + "x" * 500, labels={HOSTILE: HOSTILE}, id="a/b?"
    )
    alerts.send_many([odd, Alert("arabic", 1, ARABIC), Alert("blank", 1, " ")])
    asked = actions.Request(HOSTILE, "page")
    actions.silence(asked, [actions.matcher("subject", HOSTILE)], HOSTILE, time.time() + 600)
    actions.acknowledge(asked, "a/b?")
    fail(HOSTILE, HOSTILE)
    fail("long", LONG_ERROR)
    # Without the page's own policy, so that it is the escaping that is tested.
    page = new_page(base_url=console.server.url, bypass_csp=True, **PHONE)
    log_in(page, "/", name=HOSTILE[:60])

    error = page.get_by_text("the cause: disk full").first
    assert error.evaluate("p => p.offsetHeight > 0 && p.scrollHeight <= p.offsetHeight")
    left_of = """(link, word) => {
        const range = new Range(), start = link.textContent.indexOf(word);
        range.setStart(link.firstChild, start); range.setEnd(link.firstChild, start + word.length);
        return range.getBoundingClientRect().left }"""
    arabic = page.get_by_role("link", name=ARABIC)
    page.set_viewport_size({"width": 850, "height": 700})  # On one line.
    assert arabic.evaluate(left_of, "db-1") < arabic.evaluate(left_of, ARABIC[:4])
    page.set_viewport_size(PHONE["viewport"])
    page.get_by_role("link", name="blank 1").tap()
    expect(page.locator("h1")).to_have_text("blank 1")

    query = urlencode({"kind": HOSTILE, "name": HOSTILE, "reason": HOSTILE})
    lists = ["/", "/incidents", "/jobs", "/deliveries", "/silences", "/report", "/activity"]
    for url in (*lists, "/incidents/a%2Fb%3F", f"/job?{query}", f"/silences/new?{query}"):
        assert page.goto(url).status == 200
        assert_stays_text(page)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, url
    assert page.goto(f"/alert?key={HOSTILE}").status == 404
    assert_stays_text(page, times=0)
