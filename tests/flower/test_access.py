"""Who may press the buttons of Flower's tab."""

from tests.flower.running import LOGIN, ask, flower, form_of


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


def test_a_read_only_flower_starts_nothing(site):
    assert form_of(flower(site, "--read_only") + "/onebeat", LOGIN)() == 403
