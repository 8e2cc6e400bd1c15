"""Starts Flower, and asks it things without a browser."""

import re
from urllib.parse import urlencode

import urllib3

from onebeat_ops.servers import HOST
from tests.rig import free_port, is_listening

LOGIN = urllib3.make_headers(basic_auth="ops:secret")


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
