"""The page with the buttons."""

import asyncio
import base64
import contextlib
import ipaddress
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from flower.app import rewrite_handler
from flower.views import BaseHandler
from tornado import template, web

from onebeat import hosting, runtime
from onebeat.errors import SettingsError, Unavailable, describe
from onebeat_ops import actions, answers
from onebeat_ops.answers.status import missing_roles
from onebeat_ops.flower import outcomes, presses
from onebeat_ops.flower.scheduled import Scheduled

T = TypeVar("T")

_PAGE = "onebeat.html"
_JOBS_SHOWN = 50
_PRESSES_SHOWN = 20
# Not Flower's own threads, which can all be waiting for a dead broker.
_threads = ThreadPoolExecutor(8, "onebeat-flower")
_TAB = """<li class="nav-item">
<a class="nav-link{% if active_tab == 'onebeat' %} active{% end %}"
  href="{{ reverse_url('onebeat') }}">Onebeat</a></li>"""


def add_to(flower: Any) -> None:
    route = web.url("/onebeat", Buttons, name="onebeat")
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
    async def get(self) -> None:
        await self._show()

    @web.authenticated
    async def post(self) -> None:
        if self.application.options.read_only:
            raise web.HTTPError(403, "Flower is read-only.")
        try:
            await _in_a_thread(self._press)
        except (actions.Refused, SettingsError) as error:
            self.set_status(400)
            await self._show(f"Nothing was done: {error}")
        except Unavailable as error:
            self.set_status(503)
            # With the same token, pressing again cannot do it a second time.
            await self._show(str(error), self._field("token"))
        else:
            self.redirect(f"{self._address()}#outcomes", status=303)

    def _press(self) -> None:
        request = actions.Request(self._author(), presses.VIA, self._field("token"))
        if job := self.get_body_argument("job", "", strip=False):
            presses.run_now(request, job)
        elif self._field("press") == presses.PREVIEW:
            presses.preview(request)
        elif self._field("press") == presses.TEST_ALERT:
            presses.send_test_alert(request, self._field("title"), self._field("severity"))
        else:
            raise actions.Refused("there is no such button")

    async def _show(self, refusal: str = "", token: str = "") -> None:
        search = self.get_query_argument("search", "")
        self.render(
            _PAGE,
            **await _in_a_thread(lambda: _facts(search)),
            address=self._address(),
            search=search,
            refusal=refusal,
            token=token or uuid.uuid4().hex,
            title=self.get_body_argument("title", "A test alert from Flower"),
            severity=self._field("severity"),
            read_only=self.application.options.read_only,
        )

    def _field(self, name: str) -> str:
        return str(self.get_body_argument(name, ""))

    def _address(self) -> str:
        query = self.request.query
        return str(self.reverse_url("onebeat")) + (f"?{query}" if query else "")

    def _author(self) -> str:
        """Flower's `current_user` is a name only under OAuth."""
        if isinstance(self.current_user, str):
            return self.current_user
        if self.application.options.basic_auth:
            login = base64.b64decode(self.request.headers["Authorization"].split()[1])
            return login.decode().partition(":")[0]
        return ""

    def _is_local(self) -> bool:
        """The host name counts too: another site can point a name of its own at 127.0.0.1."""
        options = self.application.options
        bound_here = bool(options.unix_socket) or _is_loopback(options.address)
        return bound_here and _is_loopback(self.request.host_name)


async def _in_a_thread(work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_threads, work)


def _facts(search: str) -> dict[str, Any]:
    """What the page shows. A part that cannot be known is None, and `problems` says why."""
    problems: list[str] = []
    facts = dict.fromkeys(("has_reconcile", "jobs", "outcomes"))

    @contextlib.contextmanager
    def noting() -> Iterator[None]:
        try:
            yield
        except Unavailable as error:
            problems.append(describe(error))
        except SettingsError as error:
            problems.append(f"Flower's settings have a mistake: {describe(error)}")

    with noting():
        current = runtime.current()
        current.require_stores()
        with noting():
            problems += missing_roles(answers.replicas(current), current.settings)
        obstacles = problems.copy()
        with noting():
            hosting.jobs(current.settings)
            facts["has_reconcile"] = current.settings.reconcile is not None
        with noting():
            facts["jobs"] = current.part(Scheduled).find(search, _JOBS_SHOWN)
        with noting():
            facts["outcomes"] = outcomes.latest(current, _PRESSES_SHOWN + 1, obstacles)
    return facts | {"problems": list(dict.fromkeys(problems)), "shown": _PRESSES_SHOWN}


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
