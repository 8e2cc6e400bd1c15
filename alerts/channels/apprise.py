"""Any of the services that Apprise reaches. It reports only success or failure."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any
from urllib.parse import parse_qs, quote

from pydantic import field_validator

from alerts.channels import paging, wording
from alerts.channels.channel import ChannelError, TextChannel, time_left
from alerts.channels.posting import post
from alerts.channels.wording import Text
from alerts.message import Message
from onebeat.threads import within

_NOTIFY_TYPES = {"P0": "failure", "P1": "failure", "P2": "warning", "P3": "info"}
# The plugins that open incidents, each with its attribute for the key that names the incident.
_PAGERS = {
    "NotifyAmonit": "alias",
    "NotifyFireHydrant": "dedup",
    "NotifyGoAlert": "dedup",
    "NotifyILert": "dedup",
    "NotifyIncidentIO": "dedup",
    "NotifyJira": "alias",
    "NotifyOpsgenie": "alias",
    "NotifyOpsiMate": "dedup",
    "NotifyPagerDuty": "dedup",
    "NotifyPagerTree": "thirdparty",
    "NotifySIGNL4": "external_id",
    "NotifySplunk": "entity_id",
    "NotifySquadcast": "dedup",
    "NotifyTeamPager": "dedup",
}

_inside = ContextVar("inside_apprise", default=False)

# These two loggers would show URLs, and the tokens in them.
for _name in ("apprise", "urllib3.connectionpool"):
    logging.getLogger(_name).addFilter(lambda _: not _inside.get())


class Apprise(TextChannel):
    url: str

    @field_validator("url")
    @classmethod
    def _is_one_service(cls, url: str) -> str:
        if len(_services(url)) != 1:
            raise ValueError("must be one URL that Apprise knows, such as ntfys://HOST/TOPIC")
        return url

    @cached_property
    def opens_incidents(self) -> bool:
        """A URL that fixes the `action` is left to do just that."""
        is_pager = type(_services(self.url)[0]).__name__ in _PAGERS
        return is_pager and self._query.get("action", ["map"]) == ["map"]

    @property
    def digests(self) -> bool:  # type: ignore[override]
        return not self.opens_incidents  # No resolve could end a digest's incident.

    @property
    def _query(self) -> dict[str, list[str]]:
        return parse_qs(self.url.partition("?")[2].lower())

    def takes(self, event: str) -> bool:
        return event != "acknowledged" or not self.opens_incidents

    def send(self, message: Message) -> None:
        if self.opens_incidents:
            paging.page(message, lambda _, key: self._page(message, key), self.pace)
        else:
            self._notify(_services(self.url), wording.single(message), _notify_type(message))

    def send_text(self, text: Text) -> None:
        self._notify(_services(self.url), text, "info")

    def _page(self, message: Message, key: str) -> None:
        [service] = services = _services(self.url)
        if api := _opsgenie_api(service):
            if message.resolved:
                # The plugin closes only what the same process opened. The API closes by alias.
                url = f"{api}/{quote(key, safe='')}/close?identifierType=alias"
                login = {"authorization": f"GenieKey {service.apikey}"}
                post(url, {"source": "Onebeat"}, headers=login)
                return
            if "priority" not in self._query:
                service.priority = int(message.severity[1]) + 1
        setattr(service, _PAGERS[type(service).__name__], key)
        service.action = "map"  # The notification's type then decides, and "info" opens nothing.
        notify_type = _notify_type(message).replace("info", "warning")
        self._notify(services, wording.single(message), notify_type)

    def _notify(self, services: Any, text: Text, notify_type: str) -> None:
        [service], timeout = services, time_left()
        text = text.fitted(max(service.body_maxlen, 100), wording.without_mentions)
        body = "\n".join(filter(None, (text.body, text.facts)))
        # Apprise's own are 4 s. These outlast the deadline, so that it is what reports a silence.
        service.socket_connect_timeout = service.socket_read_timeout = timeout + 0.5

        def notify() -> bool:
            with _unlogged():
                return bool(services.notify(body, text.headline, notify_type, body_format="text"))

        try:
            accepted = within(timeout, notify)
        except TimeoutError:
            raise ChannelError(f"Apprise: no answer within {self.timeout:g}s") from None
        if not accepted:
            raise ChannelError(f"Apprise: {service.service_name} did not accept the message")


def _notify_type(message: Message) -> str:
    if message.resolved:
        return "success"
    return "info" if message.event == "acknowledged" else _NOTIFY_TYPES[message.severity]


def _opsgenie_api(service: Any) -> str | None:
    """The address of the alerts API, if `service` is Opsgenie or Jira, which share it."""
    from apprise.plugins import jira, opsgenie

    regions: dict[type, dict[str, str]] = {
        opsgenie.NotifyOpsgenie: opsgenie.OPSGENIE_API_LOOKUP,
        jira.NotifyJira: jira.JIRA_API_LOOKUP,
    }
    return regions[type(service)][service.region_name] if type(service) in regions else None


def _services(url: str) -> Any:
    try:
        import apprise
    except ImportError:
        raise ValueError("needs `pip install 'onebeat[apprise]'`") from None
    with _unlogged():
        # A followed redirect turns the POST into a GET, which then passes for a delivery.
        asset = apprise.AppriseAsset(app_id="Onebeat", async_mode=False, http_redirects=False)
        return apprise.Apprise(url, asset=asset)


@contextmanager
def _unlogged() -> Iterator[None]:
    token = _inside.set(True)
    try:
        yield
    finally:
        _inside.reset(token)
