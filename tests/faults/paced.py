"""A user's channel with a pace and digests, which tells the receiver all that each digest holds."""

from alerts.channels import Channel
from alerts.channels.posting import post
from tests.faults.plan import PACE

_FIELDS = ("kind", "subject", "title", "resolved", "count")


class Paced(Channel):
    pace = PACE
    digests = True

    url: str
    headers: dict[str, str]

    def send(self, message):
        self.send_digest([message])

    def send_digest(self, messages):
        shown = [{name: getattr(each, name) for name in _FIELDS} for each in messages]
        post(self.url, {"messages": shown}, headers=self.headers)
