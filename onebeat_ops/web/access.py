"""Who may ask: a program with the token, or a browser that has logged in with it.

A login only lets a browser read. Every change needs the token in a header, which another site
cannot make a browser send.
"""

import hashlib
import hmac
import re
from datetime import timedelta

import flask
from flask import request, session
from flask.sessions import SecureCookieSessionInterface
from flask.typing import ResponseReturnValue
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Unauthorized

_OPEN = ("healthz", "login", "logout", "pages.static")
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


def guard(app: flask.Flask, token: str) -> None:
    secret = token.encode()
    # From the token, so that a login holds on every replica and ends when the token changes.
    app.secret_key = hmac.digest(secret, b"onebeat login", hashlib.sha256)
    app.session_interface = _Logins()
    app.config.update(
        SESSION_COOKIE_NAME="onebeat_login",
        SESSION_COOKIE_SAMESITE="Lax",
        PERMANENT_SESSION_LIFETIME=timedelta(days=30),
    )

    def is_token(text: str) -> bool:
        return hmac.compare_digest(text.strip().encode(errors="replace"), secret)

    @app.before_request
    def admit() -> ResponseReturnValue | None:
        if request.endpoint in _OPEN or is_token(_presented()):
            return None
        if request.method in ("GET", "HEAD") and session.permanent:
            return None
        if wants_a_page():
            return _login_page(request.full_path.removesuffix("?"))
        raise Unauthorized(
            "send the header Authorization: Bearer with the value of ONEBEAT_TOKEN",
            www_authenticate=WWWAuthenticate("bearer"),
        )

    @app.route("/login", methods=["GET", "POST"])
    def login() -> ResponseReturnValue:
        wanted = request.form.get("next", "")
        wanted = wanted if _OWN_PATH.fullmatch(wanted) else "/"
        if request.method != "POST":
            return flask.render_template("login.html", next=wanted)
        if not is_token(request.form.get("token", "")):
            return _login_page(wanted, wrong=True)
        session.permanent = True
        session["https"] = (request.origin or "").startswith("https:")
        return flask.redirect(wanted, 303)

    @app.post("/logout")
    def logout() -> ResponseReturnValue:
        if session.permanent:  # Another site's form comes without the cookie, and ends nothing.
            session.clear()
        return flask.redirect("/login", 303)


def wants_a_page() -> bool:
    return "text/html" in request.headers.get("Accept", "")


def _presented() -> str:
    """A bearer token, or for a client that knows only basic auth, its password."""
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return value.encode("latin-1").decode(errors="replace")  # WSGI reads headers as Latin-1.
    return (request.authorization and request.authorization.password) or ""


def _login_page(wanted: str, wrong: bool = False) -> ResponseReturnValue:
    page = flask.render_template("login.html", next=wanted, wrong=wrong)
    return page, 401, {"WWW-Authenticate": "Bearer"}


class _Logins(SecureCookieSessionInterface):
    def get_cookie_secure(self, app: flask.Flask) -> bool:
        """Behind a proxy that ends TLS, only the browser knows whether it used HTTPS."""
        return bool(session.get("https"))
