"""A Telegram chat, through a bot."""

import logging
import re
from typing import Any

from pydantic import Field, PrivateAttr, field_validator

from alerts.channels.channel import ChannelError, TextChannel
from alerts.channels.posting import post
from alerts.channels.wording import Text, length, without_mentions
from onebeat import http

log = logging.getLogger(__name__)

_TEXT = 4096
# A group takes 20 messages a minute. This pace uses 16 at most, and leaves the rest to P0 alerts.
_GROUP_INTERVAL = 4.0


class Telegram(TextChannel):
    token: str
    chat_id: str = Field(min_length=1)
    topic_id: int | None = None
    url: http.Url = "https://api.telegram.org"

    _moved_to: str = PrivateAttr("")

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
        text, chat = text.fitted(_TEXT, without_mentions), self._moved_to or self.chat_id
        try:
            self._post(chat, text)
        except ChannelError:
            if self._moved_to in ("", chat):
                raise
            log.warning("Telegram's group %s has moved: set chat_id = %s", chat, self._moved_to)
            self._post(self._moved_to, text)

    def _post(self, chat: str, text: Text) -> None:
        payload = {
            "chat_id": chat,
            "text": text.join(),
            # Entities in place of a parse mode: nothing in the text is then read as markup.
            "entities": [{"type": "bold", "offset": 0, "length": length(text.headline)}],
            "link_preview_options": {"is_disabled": True},
            **({"message_thread_id": self.topic_id} if self.topic_id else {}),
        }
        url = f"{self.url.rstrip('/')}/bot{self.token}/sendMessage"
        post(url, payload, final=(400, 401, 403, 404), explain=self._explain)

    def _explain(self, error: Any) -> tuple[str, float | None]:
        parameters = error.get("parameters", {})
        if moved_to := parameters.get("migrate_to_chat_id"):  # The group became a supergroup.
            self._moved_to = str(moved_to)
        return error["description"], parameters.get("retry_after")
