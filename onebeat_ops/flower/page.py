"""The page with the buttons."""

import ipaddress
from collections import deque
from pathlib import Path
from typing import Any

from flower.app import rewrite_handler
from flower.views import BaseHandler
from tornado import template, web

from onebeat import severities
from onebeat_ops.flower.presses import Press, press, stores_results

_PAGE = "onebeat.html"
_REMEMBERED = 20
_TAB = """<li class="nav-item">
<a class="nav-link{% if active_tab == 'onebeat' %} active{% end %}"
  href="{{ reverse_url('onebeat') }}">Onebeat</a></li>"""


def add_to(flower: Any) -> None:
    route = web.url("/onebeat", Buttons, {"presses": deque(maxlen=_REMEMBERED)}, "onebeat")
    if prefix := flower.options.url_prefix:
        route = rewrite_handler(route, prefix)
    flower.add_handlers(".*", [route])
    flower.settings["template_loader"] = _Templates(flower.settings["template_path"])


class _Templates(template.Loader):
    """Flower's templates, this page, and one more tab."""

    def _create_template(self, name: str) -> template.Template:
        folder = Path(__file__).parent if name == _PAGE else Path(self.root)
        text = (folder / name).read_text(encoding="utf-8")
        if name == "navbar.html":
            text = text.replace("</ul>", f"{_TAB}</ul>", 1)
        return template.Template(text, name=name, loader=self)


class Buttons(BaseHandler):  # type: ignore[misc]
    def initialize(self, presses: deque[Press]) -> None:
        self._presses = presses

    def set_default_headers(self) -> None:
        """Not Flower's, which may let any site read the page."""
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Content-Security-Policy", "frame-ancestors 'none'")
        self.set_header("Cache-Control", "no-store")

    def prepare(self) -> None:
        options = self.application.options
        if not (options.basic_auth or options.auth or self._is_local()):
            raise web.HTTPError(403, "The buttons need a login: set FLOWER_BASIC_AUTH.")

    def check_xsrf_cookie(self) -> None:
        """Flower asks for no token under basic auth, and checks nothing without a login."""
        # Cookies are shared between the ports of a host, so the token alone is not enough.
        if self.request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
            raise web.HTTPError(403, "Cross-site request forbidden")
        super().check_xsrf_cookie()
        web.RequestHandler.check_xsrf_cookie(self)

    @web.authenticated
    def get(self) -> None:
        for one in self._presses:
            if one.pending and not stores_results(self.capp.tasks[one.task]):
                one.learn_from(self.application.events.state.tasks.get(one.id))
        self.render(
            _PAGE,
            jobs={name: self.capp.tasks[name].job for name in self._jobs()},
            presses=list(self._presses),
            read_only=self.application.options.read_only,
        )

    @web.authenticated
    def post(self) -> None:
        if self.application.options.read_only:
            raise web.HTTPError(403, "Flower is read-only.")
        if sum(one.pending for one in self._presses) == _REMEMBERED:
            raise web.HTTPError(429, "Too many presses are waiting. Is a worker running?")
        name = self.get_body_argument("task")
        keywords = self._keywords(name)
        self._presses.appendleft(press(self.capp.tasks[name], keywords))
        self.redirect(self.reverse_url("onebeat"), status=303)

    def _keywords(self, name: str) -> dict[str, Any]:
        if name in self._jobs():
            return {"force": True}  # Beat has usually run this window already.
        if name == "reconcile.preview":
            return {}
        if name != "alerts.dispatch":
            raise web.HTTPError(400, "There is no button for this task.")
        try:
            severity = severities.read(self.get_body_argument("severity"))
        except ValueError as error:
            raise web.HTTPError(400, "%s", error) from None
        title = self.get_body_argument("title", "")
        # The shortest window, so that every press is sent.
        alert = {"kind": "test_alert", "subject": "flower", "window": 0.001}
        return alert | {"title": title, "severity": severity}

    def _jobs(self) -> list[str]:
        """Reconcile and the checks. The user's own tasks may not be safe to force."""
        return sorted(
            name
            for name, task in self.capp.tasks.items()
            if name.startswith(("reconcile.", "checks.")) and getattr(task, "job", None)
        )

    def _is_local(self) -> bool:
        """The host name counts too: another site can point a name of its own at 127.0.0.1."""
        options = self.application.options
        bound_here = bool(options.unix_socket) or _is_loopback(options.address)
        return bound_here and _is_loopback(self.request.host_name)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
