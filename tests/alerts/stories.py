"""What the tests of alerts set up and read back."""

import time

from alerts import silences
from alerts.store.silences import save
from onebeat import runtime


def story(receiver, subject=None):
    """What a webhook took, in order, without Onebeat's own alerts."""
    return [
        event["type"].removeprefix("alert.")
        for event in (request.json for request in receiver.accepted)
        if not event["data"]["kind"].startswith("onebeat_")
        and subject in (None, event["data"]["subject"])
    ]


def silence(*matchers, seconds=60):
    now = time.time()
    made = silences.new(matchers, "maintenance", "", now - 1, now + seconds)
    runtime.current().ledger.write(lambda db: save(db, made))
    time.sleep(0.02)  # For that long, a stream of alerts believes that there is none.
    return made


def pager(site, receiver, name="pager"):
    site.configure(
        f'[channels.{name}]\ntype = "pagerduty"\nrouting_key = "k"\nurl = "{receiver.url}"'
    )


def pages(receiver, action="trigger"):
    return [each.json for each in receiver.accepted if each.json["event_action"] == action]
