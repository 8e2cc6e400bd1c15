"""What the tests of alerts set up and read back."""

import time

from alerts import silences
from alerts.alert import key_of
from alerts.delivery.dispatcher import Dispatcher
from alerts.maintenance.sweep import Sweep
from alerts.store.incidents import latest
from alerts.store.silences import save
from onebeat import runtime

FORWARD = """
    import time
    from alerts.delivery.fallback import Fallback
    from alerts.store import export
    from onebeat import runtime

    while runtime.current().part(Fallback).read(export.is_empty) is False:
        time.sleep(0.05)
"""
"""A program that ends once its machine's fallback store has been forwarded."""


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


def incident(kind, subject=None):
    """The key's latest incident."""
    key = key_of(kind, subject)
    return runtime.current().ledger.read(lambda db: latest(db, [key], lock=False)).get(key)


def is_firing(kind, subject=None):
    found = incident(kind, subject)
    return bool(found and found.is_open(time.time()))


def maintain():
    """One pass, as a worker or a beat makes twice a second."""
    runtime.current().part(Sweep).run()
    runtime.current().part(Dispatcher).wake()


def events(receiver):
    """What a webhook took, Onebeat's own alerts apart, with a reminder or a step by its name."""
    taken = [each.json for each in receiver.accepted]
    return [
        event["data"].get("event") or event["type"].removeprefix("alert.")
        for event in taken
        if not event["data"]["kind"].startswith("onebeat_")
    ]
