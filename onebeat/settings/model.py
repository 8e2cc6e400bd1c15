"""The top level of the settings."""

import re
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, field_validator, model_validator

from onebeat import durations
from onebeat.errors import SettingsError
from onebeat.settings.sections import (
    Duration,
    OneOrMore,
    Section,
    Severity,
    expand,
    suggest,
    top_level_keys,
)


def url_of(*schemes: str) -> AfterValidator:
    """Checks a URL's scheme and port. The message never quotes it: it may hold a password."""

    def check(url: str) -> str:
        for one in url.split(";") if url.startswith(("sentinel", "amqp", "pyamqp")) else [url]:
            scheme, separator, _ = one.partition("://")
            if not separator or scheme.partition("+")[0] not in schemes:
                raise ValueError("must begin with " + " or ".join(f"{s}://" for s in schemes))
            try:
                _ = urlsplit(one).port
            except ValueError:
                raise ValueError(
                    "has a malformed host or port; in a password, percent-encode / ? # [ and ]"
                ) from None
        return url

    return AfterValidator(check)


REDIS_SCHEMES = ("redis", "rediss", "sentinel", "unix")
_SHORTEST_TOKEN = 16


class Kind(Section):
    severity: Severity | None = None
    window: Duration | None = None
    heartbeat: bool | None = None


def _names_a_channel(channels: list[str]) -> list[str]:
    if not channels:
        raise ValueError("must name a channel; to hold alerts back, use `onebeat silence`")
    return channels


_Channels = Annotated[OneOrMore[str], AfterValidator(_names_a_channel)]
_Wait = Annotated[float, BeforeValidator(durations.wait)]


class Conditions(Section):
    kind: OneOrMore[str] = []
    severity: OneOrMore[Severity] = []
    labels: dict[str, OneOrMore[str]] = {}


class Step(Section):
    after: Duration
    channels: _Channels


class Route(Conditions):
    """Sends the alerts that meet all its conditions to `channels`."""

    channels: _Channels
    remind: Duration | None = None
    escalate: OneOrMore[Step] = []
    group_by: OneOrMore[str] | None = None
    group_wait: _Wait = 30.0
    group_interval: _Wait = 300.0

    @field_validator("escalate")
    @classmethod
    def _in_order(cls, steps: list[Step]) -> list[Step]:
        return sorted(steps, key=lambda step: step.after)

    @field_validator("remind")
    @classmethod
    def _is_no_flood(cls, remind: float | None) -> float | None:
        if remind and remind < 1:
            raise ValueError("must be a second or more")
        return remind

    @model_validator(mode="after")
    def _waits_for_a_group(self) -> Self:
        if self.group_by is None and (
            stray := self.model_fields_set & {"group_wait", "group_interval"}
        ):
            raise ValueError(f'{min(stray)} needs group_by, such as group_by = ["kind"]')
        return self


class Inhibit(Section):
    """While an incident meets `when`, holds what meets `hold` and agrees with it in `same`."""

    when: Conditions
    hold: Conditions
    same: OneOrMore[str] = []


class Settings(Section):
    redis_url: Annotated[str, url_of(*REDIS_SCHEMES)] | None = None
    database_url: Annotated[str, url_of("sqlite", "postgresql", "postgres")]
    broker_url: Annotated[str, url_of(*REDIS_SCHEMES, "amqp", "amqps", "pyamqp")] | None = None
    app_database_url: str | None = None
    sentinel_master: str | None = None
    sentinel_password: str | None = None
    namespace: str = "onebeat"
    retention: Duration = 30 * 86400.0
    heartbeat_url: Annotated[str, url_of("https", "http")] | None = None
    public_url: Annotated[str, url_of("https", "http")] | None = None
    flap_window: Duration = 300.0
    token: str | None = None
    kinds: dict[str, Kind] = {}
    routes: list[Route] = []
    inhibits: list[Inhibit] = []
    default_channels: OneOrMore[str] = []

    # Parsed by the packages that use them, so a process needs only the secrets that it uses.
    channels: dict[str, dict[str, Any]] = {}
    checks: dict[str, dict[str, Any]] = {}
    maintenance: list[dict[str, Any]] = []
    reconcile: dict[str, Any] | None = None

    _ledger_is_default: bool = False

    @property
    def ledger_is_default(self) -> bool:
        return self._ledger_is_default

    def require_redis(self) -> str:
        if self.redis_url is None:
            raise SettingsError(
                "redis_url: is required; only `alerts.send` to a console channel works without it"
            )
        return self.redis_url

    def require_token(self) -> str:
        """Checked only by what serves it, so that a short one never stops an alert."""
        if len(self.token or "") < _SHORTEST_TOKEN:
            fault = f"is shorter than {_SHORTEST_TOKEN} characters" if self.token else "is not set"
            raise SettingsError(
                f"token: {fault}; choose one with: export ONEBEAT_TOKEN=$(openssl rand -hex 24)"
            )
        return self.token or ""

    def require_app_database(self, by: str) -> None:
        if not expand(self.app_database_url, "app_database_url"):
            raise SettingsError(f"app_database_url: is required by {by}")

    @field_validator("namespace")
    @classmethod
    def _is_a_word(cls, namespace: str) -> str:
        if not (namespace.isascii() and namespace.translate({45: "", 46: "", 95: ""}).isalnum()):
            raise ValueError("may hold only letters, digits, '-', '.' and '_'")
        return namespace

    @field_validator("database_url", "app_database_url")
    @classmethod
    def _is_read_as_meant(cls, url: str | None) -> str | None:
        if url and url.startswith("sqlite") and url.partition("://")[2][:1] != "/":
            raise ValueError("needs three slashes before the file, as in sqlite:///ledger.db")
        # The rest of the password would be taken for the host, and be shown as such.
        if url and re.match(r"postgres[^:]*://[^:/]*:[^@]*@[^?]*@", url):
            raise ValueError("has an @ in its password; write it as %40")
        return url

    @field_validator("public_url")
    @classmethod
    def _is_fit_to_show(cls, url: str | None) -> str | None:
        if (
            url
            and (parts := urlsplit(url))
            and ("@" in parts.netloc or parts.query or parts.fragment)
        ):
            raise ValueError("goes into every message, so it may have no password, ? or #")
        return url and url.rstrip("/")

    @field_validator("retention")
    @classmethod
    def _is_no_slip(cls, retention: float) -> float:
        if retention < 3600:
            raise ValueError('must be an hour or more; a bare number is seconds, so write "30d"')
        return retention

    @model_validator(mode="after")
    def _sentinel_has_a_master(self) -> Self:
        urls = (self.redis_url or "", self.broker_url or "")
        if not self.sentinel_master and any(url.startswith("sentinel") for url in urls):
            raise ValueError("sentinel_master: is required with a sentinel:// URL")
        return self

    @model_validator(mode="after")
    def _routes_lead_somewhere(self) -> Self:
        named = {f"routes.{i}.channels": route.channels for i, route in enumerate(self.routes)}
        for i, route in enumerate(self.routes):
            named |= {f"routes.{i}.escalate.{n}": s.channels for n, s in enumerate(route.escalate)}
        for place, names in (named | {"default_channels": self.default_channels}).items():
            for name in names:
                if name not in self.channels:
                    hint = suggest(name, list(self.channels))
                    raise ValueError(f"{place}: there is no channel named {name!r}{hint}")
        return self


top_level_keys.update(Settings.model_fields)
