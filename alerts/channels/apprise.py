"""Any of the services that Apprise reaches. It reports only success or failure."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from pydantic import field_validator

from alerts.channels.channel import ChannelError, TextChannel
from alerts.channels.wording import Text, without_mentions
from onebeat.threads import within

if TYPE_CHECKING:
    import apprise

_inside = ContextVar("inside_apprise", default=False)

# Both log URLs, and the tokens in them.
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

    def send_text(self, text: Text) -> None:
        services = _services(self.url)
        text = text.fitted(max(services[0].body_maxlen, 100), without_mentions)
        body = "\n".join(filter(None, (text.body, text.facts)))

        def notify() -> bool:
            with _unlogged():
                return bool(services.notify(body, title=text.headline, body_format="text"))

        try:
            accepted = within(self.timeout, notify)
        except TimeoutError:
            raise ChannelError(f"Apprise: no answer within {self.timeout:g}s") from None
        if not accepted:
            raise ChannelError(f"Apprise: {services[0].service_name} did not accept the message")


def _services(url: str) -> "apprise.Apprise":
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
