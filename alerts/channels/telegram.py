"""A Telegram chat, through a bot."""

import re
from typing import Any

from pydantic import Field, field_validator

from alerts.channels.channel import TextChannel
from alerts.channels.posting import post
from alerts.channels.wording import Text, length, without_mentions
from onebeat import http

_TEXT = 4096
# A group takes 20 messages a minute. This pace uses 16 at most, and leaves the rest to P0 alerts.
_GROUP_INTERVAL = 4.0


class Telegram(TextChannel):
    token: str
    chat_id: str = Field(min_length=1)
    topic_id: int | None = None
    url: http.Url = "https://api.telegram.org"

    @field_validator("token")
    @classmethod
    def _is_a_token(cls, token: str) -> str:
        if not re.fullmatch(r"(bot)?\d+:[\w-]+", token):
            raise ValueError("must be the token from BotFather, such as 123456:ABC-def")
        return token.removeprefix("bot")

    @property
    def interval(self) -> float:
        return _GROUP_INTERVAL if self.chat_id.startswith(("-", "@")) else self.pace

    def send_text(self, text: Text) -> None:
        text = text.fitted(_TEXT, without_mentions)
        payload = {
            "chat_id": self.chat_id,
            "text": text.join(),
            # Entities in place of a parse mode: nothing in the text is then read as markup.
            "entities": [{"type": "bold", "offset": 0, "length": length(text.headline)}],
            "link_preview_options": {"is_disabled": True},
            **({"message_thread_id": self.topic_id} if self.topic_id else {}),
        }
        url = f"{self.url.rstrip('/')}/bot{self.token}/sendMessage"
        post(url, payload, final=(400, 401, 403, 404), explain=_explain)


def _explain(error: Any) -> tuple[str, float | None]:
    return error["description"], error.get("parameters", {}).get("retry_after")
