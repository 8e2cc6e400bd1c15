"""Who may ask: a program with the token, or a browser that has logged in with it.

A login reads everything, and acts only through the console's forms. Each of those carries a secret
of the login's, which another site cannot know.
"""

import hashlib
import hmac
import re
import secrets
import time
from datetime import timedelta
from urllib.parse import quote, urlencode

import flask
from flask import abort, g, request, session, url_for
from flask.sessions import SecureCookieSessionInterface
from flask.typing import ResponseReturnValue
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import TooManyRequests, Unauthorized

from onebeat import runtime
from onebeat_ops.web import bearer
from onebeat_ops.web.guesses import Guesses
from onebeat_ops.web.logouts import LOGIN_LASTS, Logouts

CONSOLE = "console"
"""The blueprint whose forms a login may post."""
LONGEST_NAME = 60
_OPEN = ("healthz", "login", "logout", f"{CONSOLE}.static")
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")
_RENEWED_AFTER = 86400
_FORGED = "This form is not from your present login, so nothing was done. Go back and reload it."


def guard(app: flask.Flask, token: str) -> None:
    # From the token, so that a login holds on every replica and ends when the token changes.
    app.secret_key = hmac.digest(token.encode(), b"onebeat login", hashlib.sha256)
    app.session_interface = _Logins()
    app.config.update(
        SESSION_COOKIE_NAME="onebeat_login",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_REFRESH_EACH_REQUEST=False,
        PERMANENT_SESSION_LIFETIME=timedelta(seconds=LOGIN_LASTS),
    )
    app.before_request(_admit)
    app.add_url_rule("/login", "login", _login, methods=["GET", "POST"])
    app.add_url_rule("/logout", "logout", _logout, methods=["POST"])


def wants_a_page() -> bool:
    return "text/html" in request.headers.get("Accept", "")


def own_path(wanted: str) -> str:
    """`wanted`, unless it could lead to another site."""
    return wanted if _OWN_PATH.fullmatch(wanted) else url_for(f"{CONSOLE}.overview.page")


def here() -> str:
    """The address of this page, as the browser knows it."""
    query = urlencode(list(request.args.items(multi=True)))
    return quote(request.script_root + request.path) + (query and f"?{query}")


def _admit() -> ResponseReturnValue | None:
    """Sets `g.name` for a request that may go on."""
    is_read = request.method in ("GET", "HEAD")
    is_form = not is_read and (request.endpoint or "").startswith((f"{CONSOLE}.", "log"))
    # Cookies are shared between the ports of a host, so "same-site" is not enough.
    if is_form and request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        abort(403, "This form came from another site, so nothing was done.")
    if request.endpoint in _OPEN:
        return None
    if (is_read or is_form) and _is_logged_in():
        g.name = session["name"]
        if is_form:
            _require_own_form()
        elif session["at"] < time.time() - _RENEWED_AFTER:
            session["at"] = time.time()
        return None
    # A browser repeats basic auth by itself, even for another site's form.
    header = b"" if is_form else request.headers.get("Authorization", "").encode("latin-1")
    if header and _is_right(header):
        return None
    if wants_a_page():
        ended = None if is_read else "Your login has ended, so nothing was done."
        return _login_page(here() if is_read else _way_back(), ended)
    raise Unauthorized(
        "send the header Authorization: Bearer with the value of ONEBEAT_TOKEN",
        www_authenticate=WWWAuthenticate("bearer"),
    )


def _login() -> ResponseReturnValue:
    wanted = own_path(request.values.get("next", ""))
    if request.method != "POST":
        return flask.render_template("login.html", next=wanted)
    name = " ".join(request.form.get("name", "").split())
    if not (0 < len(name) <= LONGEST_NAME and name.replace("\u200c", "").isprintable()):
        return _login_page(wanted, f"Give a name of at most {LONGEST_NAME} characters.")
    try:
        if not _is_right(b"Bearer " + request.form.get("token", "").encode(errors="replace")):
            return _login_page(wanted, "That is not the token.")
    except TooManyRequests as error:
        return _login_page(wanted, error.description, 429)
    session.clear()
    session.permanent = True
    is_https = request.is_secure or (request.origin or "").startswith("https:")
    session.update(id=secrets.token_hex(16), csrf=secrets.token_hex(16))
    session.update(name=name, at=time.time(), https=is_https)
    return flask.redirect(wanted, 303)


def _logout() -> ResponseReturnValue:
    if "id" in session:
        _require_own_form()
        is_everywhere = runtime.current().part(Logouts).end(session["id"])
        session.clear()
        if not is_everywhere:
            return _login_page(
                own_path(""),
                "You are logged out here. Both stores are down, so other replicas will hear of it"
                " when one returns.",
                200,
            )
    return flask.redirect(url_for("login"), 303)


def _is_logged_in() -> bool:
    return "id" in session and not runtime.current().part(Logouts).has_ended(session["id"])


def _require_own_form() -> None:
    given = request.form.get("csrf", "").encode(errors="replace")
    if not hmac.compare_digest(given, session["csrf"].encode()):
        abort(403, _FORGED)


def _is_right(authorization: bytes) -> bool:
    """While an address must wait, even the right token is refused, or a guess would learn of it."""
    current, address = runtime.current(), request.remote_addr or ""
    guesses = current.part(Guesses)
    if wait := guesses.wait(address):
        words = f"Too many wrong tokens from this address. Try again in {wait} seconds."
        raise TooManyRequests(words, retry_after=wait)
    if bearer.presents(authorization, current.settings.require_token().encode()):
        return True
    guesses.note_wrong(address, authorization)
    return False


def _way_back() -> str:
    """Where a form came from, with what was typed into it."""
    typed = [pair for pair in request.form.items(multi=True) if pair[0] not in ("csrf", "token")]
    return request.form.get("back") or f"{here().partition('?')[0]}?{urlencode(typed)}"


def _login_page(wanted: str, fault: str | None = None, status: int = 401) -> ResponseReturnValue:
    page = flask.render_template("login.html", next=own_path(wanted), fault=fault)
    return page, status, {"WWW-Authenticate": "Bearer"} if status == 401 else {}


class _Logins(SecureCookieSessionInterface):
    def get_cookie_secure(self, app: flask.Flask) -> bool:
        """Behind a proxy that ends TLS, perhaps only the browser knew that it used HTTPS."""
        return bool(session.get("https"))

    def get_cookie_path(self, app: flask.Flask) -> str:
        """Under a path prefix, the host's other apps do not get it."""
        return quote(request.script_root) or "/"
