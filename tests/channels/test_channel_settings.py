"""Channels are found by type, and a mistake in their settings is named."""

import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from alerts import channels
from alerts.channels.posting import post
from alerts.message import Message
from onebeat.errors import SettingsError
from tests.channels.samples import FIRING, load, message
from tests.rig import Answer

URL = "http://127.0.0.1/hush"
MAIL = {"type": "email", "host": "127.0.0.1", "from": "a@example.com", "to": "b@example.com"}


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ({"url": URL}, "ops.type: is required"),
        ({"type": "slak"}, "webhook (did you mean slack?)"),
        ({"type": "slack"}, "ops.url: is required"),
        ({"type": "slack", "url": "hush"}, "ops.url: must be a URL"),
        ({"type": "slack", "url": "${NOT_SET}"}, "NOT_SET is not set"),
        ({"type": "slack", "url": URL, "urll": 1}, "ops.urll: unknown key"),
        ({"type": "webhook", "url": URL, "secret": "hush!"}, "ops.secret: must be base64"),
        ({"type": "webhook", "url": URL, "secret": ""}, "ops.secret: must be base64"),
        ({"type": "webhook", "url": URL, "headers": {"a": "hush\nb"}}, "ops.headers: "),
        ({"type": "webhook", "url": URL, "events": ["alert.firing"]}, "ops.events: may add"),
        ({"type": "webhook", "url": URL, "events": "acked"}, "ops.events: may add"),
        ({"type": "console", "timeout": "1h"}, "ops.timeout: should be less than or equal to 300"),
        ({"type": "absent.Channel"}, "absent.Channel cannot be loaded"),
        ({"type": "pathlib:Path"}, "pathlib:Path is not a subclass of Channel"),
        ({"type": "alerts.channels.TextChannel"}, "must define send_text"),
        ({"type": URL}, "ops.type: must be the dotted path of a class, or one of"),
        ({"type": "telegram", "token": "hush", "chat_id": 1}, "ops.token: must be"),
        ({"type": "pagerduty", "routing_key": " "}, "ops.routing_key: "),
        ({"type": "apprise", "url": "nothing://hush"}, "ops.url: must be one URL"),
        (MAIL | {"to": "ops"}, "ops.to: must be an address"),
        (MAIL | {"to": "ops@"}, "ops.to: must be an address"),
        (MAIL | {"to": []}, "ops.to: "),
        (MAIL | {"from": "a@example.com\nBcc: b"}, "ops.from: must be an address"),
        (MAIL | {"host": "127.0.0.1:587"}, "ops.host: must be a name alone"),
        (MAIL | {"password": "hush"}, "ops: set both username and password"),
    ],
)
def test_a_mistake_is_named_without_the_secret(table, complaint, caplog):
    with pytest.raises(SettingsError, match=re.escape(complaint)) as caught:
        load(**table)
    assert "hush" not in str(caught.value) + caplog.text


def test_a_type_is_read_in_any_case_and_a_channel_shows_no_secret():
    channel = load(type=" Slack", url=URL)
    assert channel.type == "slack" and "hush" not in f"{channel} {channel!r}"


def test_only_the_types_in_use_are_imported():
    code = (
        "import sys, alerts.channels as c; c.load({'a': {'type': 'console'}});"
        "print({'pycurl', 'smtplib', 'apprise'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_console_writes_one_harmless_line(capfd):
    load(type="console").send(Message("i", "k", "kind", "", "P1", "a\nb\x1b[2J", 0))
    assert capfd.readouterr().out == "1970-01-01T00:00:00Z ALERT [P1] a b\ufffd[2J | kind: kind\n"


def test_the_documented_custom_channel_works(receiver, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/channels.md").read_text()
    (tmp_path / "acme_channels.py").write_text(re.findall(r"```python\n(.*?)```", page, re.S)[0])
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[onebeat.channels]\nmattermost = acme_channels:Mattermost\nbroken = absent:Channel\n"
    )
    monkeypatch.syspath_prepend(tmp_path)

    channel = load(type="mattermost", url=receiver.url)
    channel.send(FIRING)
    channel.send_digest([FIRING, FIRING])
    single, digest = (request.json["text"] for request in receiver.requests)
    assert "Builder 42" in single and "2 firing" in digest
    receiver.script(404)
    with pytest.raises(channels.ChannelError) as caught:
        channel.send(FIRING)
    assert caught.value.final
    with pytest.raises(SettingsError, match="broken cannot be loaded"):
        load(type="broken")


class Own(channels.Channel):
    url: str = ""

    def send(self, message):
        if message.kind == "raise":
            raise TimeoutError("hush")
        if message.kind == "hang":
            time.sleep(60)
        post(self.url, {"title": message.title})


@pytest.mark.parametrize("separator", ".:")
def test_a_channel_is_found_by_its_dotted_path(receiver, separator):
    channel = load(type=f"{__name__}{separator}Own", url=receiver.url)
    channel.deliver([FIRING])
    assert receiver.requests[0].json == {"title": FIRING.title}
    assert (channel.timeout, channel.interval) == (30, 0)
    assert channel.takes("reminder") and not channel.takes("acknowledged")


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("post", r"^127.0.0.1:\d+: no answer within 0.5s$"),
        ("hang", "^no answer within 0.5s$"),
        ("raise", "^the channel's code raised TimeoutError$"),
    ],
)
def test_a_users_channel_fails_in_its_own_time_and_without_secrets(receiver, kind, cause):
    receiver.script(Answer(hang=True))
    with pytest.raises(channels.ChannelError, match=cause):
        Own(url=receiver.url, timeout=0.5).deliver([message(kind=kind)])
