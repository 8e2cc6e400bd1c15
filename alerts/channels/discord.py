"""A Discord webhook."""

import re
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from alerts.channels.channel import TextChannel
from alerts.channels.posting import post
from alerts.channels.wording import LINK, Text
from onebeat import http

_CONTENT = 2000
_SUPPRESS_EMBEDS = 4
_HEADERS = {"user-agent": f"DiscordBot (Onebeat, {version('onebeat')})"}  # Others may be blocked.
# A backslash inside an address would break it.
_MARKUP = re.compile(rf"(?P<link>{LINK})|[\\*_~`|<>#\[\]]|^-", re.MULTILINE)


class Discord(TextChannel):
    url: http.Url

    def send_text(self, text: Text) -> None:
        text = text.fitted(_CONTENT - len("****"), _escape)
        payload = {
            "content": replace(text, headline=f"**{text.headline}**").join(),
            "allowed_mentions": {"parse": []},
            "flags": _SUPPRESS_EMBEDS,
        }
        # Without `wait`, Discord answers before it knows whether the message was saved.
        url = f"{self.url}{'&' if '?' in self.url else '?'}wait=true"
        # The URL that Discord shows has no version, which means the deprecated v6.
        url = url.replace("/api/webhooks/", "/api/v10/webhooks/", 1)
        post(url, payload, headers=_HEADERS, final=(400, 401, 403, 404), explain=_explain)


def _escape(text: str) -> str:
    return _MARKUP.sub(lambda found: found["link"] or f"\\{found[0]}", text)


def _explain(error: Any) -> tuple[str, float | None]:
    return error["message"], error.get("retry_after")
