"""What the tests of the pages share: a real `onebeat serve`, and a real browser."""

import contextlib
import json
from datetime import UTC, datetime

import urllib3

from onebeat_ops.servers import HOST, find_program
from tests.rig import free_port, is_listening

TOKEN = "a-token-for-the-tests"
HOSTILE = """</title></pre>"'><img src=x onerror="window.pwned=1"><script>window.pwned=1</script>"""


class Server:
    def __init__(self, site, replica="web", wait=True):
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}"
        env = {"ONEBEAT_TOKEN": TOKEN, "ONEBEAT_REPLICA": replica}
        self.process = site.spawn("onebeat", "serve", "--port", self.port, name="serve", env=env)
        self._pool = urllib3.PoolManager(retries=False, timeout=60)
        if wait:
            self.wait()

    def wait(self):
        self.process.wait_until(lambda: is_listening(self.port))
        return self

    def ask(self, method, path, data=None, token=TOKEN, headers=None, body=None):
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        body = body if data is None else json.dumps(data)
        return self._pool.request(method, self.url + path, body=body, headers=headers)

    def post(self, *alerts):
        return self.ask("POST", "/api/v2/alerts", alerts)


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def posted(name, start=None, end=None, annotations=None, **labels):
    times = {"startsAt": start, "endsAt": end}
    alert = {"labels": {"alertname": name, **labels}, "annotations": annotations}
    return alert | {field: stamp(at) for field, at in times.items() if at}


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_program("chromium"))


def assert_stays_text(page, times=1):
    assert page.locator("body").text_content().count(HOSTILE) >= times
    assert page.locator("[onerror], script:not([src]):has-text('pwned')").count() == 0
    assert "<img src=x" not in page.evaluate("[...document.scripts].map(s => s.text).join()")
    assert page.evaluate("window.pwned") is None
