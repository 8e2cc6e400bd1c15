"""A Slack incoming webhook."""

import html
import re

from alerts.channels.channel import TextChannel
from alerts.channels.posting import post
from alerts.channels.wording import LINK, Text, fit
from onebeat import http

_HEADER, _SECTION = 150, 3000


class Slack(TextChannel):
    url: http.Url

    def send_text(self, text: Text) -> None:
        payload = {
            "text": fit(text.headline, _SECTION, _escape),  # What a notification shows.
            "blocks": _blocks(text),
            "mrkdwn": False,
            "unfurl_links": False,
        }
        post(self.url, payload, final=(400, 403, 404, 410))


def _blocks(text: Text) -> list[dict[str, object]]:
    is_long = fit(text.headline, _HEADER, _escape) != _escape(text.headline)
    sections = filter(None, (text.headline if is_long else "", text.body))
    blocks: list[dict[str, object]] = [{"type": "header", "text": _plain(text.headline, _HEADER)}]
    blocks += [{"type": "section", "text": _plain(section, _SECTION)} for section in sections]
    blocks.append({"type": "context", "elements": [_plain(text.facts, _SECTION), *_links(text)]})
    return blocks


def _plain(text: str, limit: int) -> dict[str, object]:
    """Slack's markup has no escape for * or _, so an alert's text is never given as markup."""
    return {"type": "plain_text", "text": fit(text, limit, _escape), "emoji": False}


def _links(text: Text) -> list[dict[str, object]]:
    """The text's first addresses once more, since plain text cannot be clicked."""
    # The first fact is the incident's own link, if it has one.
    found = re.findall(LINK, "\n".join([text.facts.partition("\n")[0], text.join()]))
    links = [link for link in dict.fromkeys(found) if len(link) <= 500]
    return [
        {"type": "mrkdwn", "text": f"<{_escape(link)}>", "verbatim": True} for link in links[:3]
    ]


def _escape(text: str) -> str:
    return html.escape(text, quote=False)
