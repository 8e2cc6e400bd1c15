"""Messages and settings that the channels' tests share."""

from dataclasses import replace

from alerts import channels
from alerts.message import Message

FIRING = Message(
    id="id-1",
    key="low_credits:42",
    kind="low_credits",
    subject="42",
    severity="P2",
    title="Builder 42 has 3 credits left",
    accepted_at=1798882200.0,
    body="Two apps are published.",
    labels={"plan": "pro"},
    repeats=1200,
)
SECRET = "123:hush"


def message(**changes) -> Message:
    return replace(FIRING, **changes)


def storm(firing=4990, resolved=10) -> list[Message]:
    return [message(id=f"r{n}", subject=f"r{n}", resolved=True) for n in range(resolved)] + [
        message(id=f"f{n}", subject=f"f{n}", title=f"Builder f{n} is low") for n in range(firing)
    ]


def load(**table) -> channels.Channel:
    return channels.load({"ops": table})["ops"]


def pointed_at(receiver, type, **more) -> channels.Channel:
    """A channel of this type that posts to `receiver`, with SECRET in its URL or keys."""
    tables = {
        "telegram": {"url": receiver.url, "token": SECRET, "chat_id": -100},
        "pagerduty": {"url": receiver.url, "routing_key": SECRET},
        "apprise": {"url": receiver.url.replace("http", "json") + "/hush"},
    }
    return load(type=type, **tables.get(type, {"url": f"{receiver.url}/{SECRET}"}), **more)
