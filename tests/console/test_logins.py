"""Who may use the console: logging out, forms from other sites, and wrong tokens."""

import pytest
from playwright.sync_api import expect

import alerts
from onebeat import runtime
from tests.console.browsing import done, log_in, press
from tests.ops.serving import TOKEN
from tests.rig import Proxy, wait_for


@pytest.mark.parametrize("down", [None, "Redis", "ledger"])
def test_logging_out_ends_the_login_in_every_tab_and_for_a_copied_cookie(console, page, down):
    second = page.context.new_page()
    second.goto("/activity")
    copied = {"Cookie": "; ".join(f"{c['name']}={c['value']}" for c in page.context.cookies())}

    def admitted():
        servers = console.server, console.other
        return [each.ask("GET", "/", token=None, headers=copied).status == 200 for each in servers]

    if down:
        console.links[down].cut()
    wait_for(lambda: admitted() == [True, True])
    second.evaluate("setInterval(refresh, 300)")
    press(page, "Log out")
    expect(second.locator("h1")).to_have_text("Log in")
    assert admitted() == [False, False]
    if down:  # The store that missed it is told, and is then enough by itself.
        console.links[down].start()
        count = "select count(*) from onebeat_logouts"
        wait_for(
            lambda: runtime.current().ledger.read(lambda db: db.exec_driver_sql(count).scalar())
        )
        wait_for(lambda: console.redis.client.keys("*:logout:*"))


def test_another_sites_form_does_nothing(console, page):
    url = f"{console.server.url}/do/resolve?target={alerts.send('disk', 1).id}"
    csrf = page.locator("[name=csrf]").input_value()
    # Another port of the same host gets the cookie. It is refused even with the form's secret.
    with Proxy(console.server.url) as neighbour:
        form = f'<form method="post" action="{url}"><input name="token" value="t">'
        form += f'<input name="csrf" value="{csrf}"><button>Win</button></form>'
        page.route(
            f"{neighbour.url}/", lambda route: route.fulfill(content_type="text/html", body=form)
        )
        page.goto(f"{neighbour.url}/")
        press(page, "Win")
    expect(page.locator("main")).to_contain_text("came from another site")
    for fields in ({"token": "t"}, {"token": "t", "csrf": "é"}):
        assert page.request.post(url, form=fields).status == 403
    assert page.request.get(url).status == 405
    assert console.server.ask("POST", url.removeprefix(console.server.url)).status == 401
    assert done() == []


def test_wrong_tokens_are_slowed_on_every_replica_but_an_outdated_one_locks_nobody_out(
    console, new_page
):
    def ask(server, token, address):
        return server.ask("GET", "/metrics", None, token, {"X-Forwarded-For": address}).status

    server, other = console.server, console.other
    assert {ask(server, "outdated", "192.0.2.1") for _ in range(15)} == {401}
    assert ask(server, TOKEN, "192.0.2.1") == 200
    assert [ask(server, f"guess-{n}", "192.0.2.2") for n in range(11)] == [401] * 10 + [429]
    assert [ask(other, f"more-{n}", "192.0.2.2") for n in range(2)] == [401, 429]
    page = new_page(extra_http_headers={"X-Forwarded-For": "192.0.2.2"})
    log_in(page, server.url)
    expect(page.locator("main [role=alert]")).to_contain_text("Too many wrong tokens")
    expect(page.get_by_label("Your name")).to_have_value("on-call")

    console.links["Redis"].cut()
    assert [ask(server, f"guess-{n}", "192.0.2.3") for n in range(11)] == [401] * 10 + [429]
