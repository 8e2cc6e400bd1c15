"""A bad week, compressed: a real Prometheus, two replicas, and every message that people get."""

import re
import time

import pytest

import alerts
from onebeat_ops.web.alertmanager.wire import subject_of
from tests.ops.prometheus import Prometheus, exported
from tests.ops.serving import Server
from tests.rig import Answer, Receiver, holds_for, wait_for

APP = "from alerts import outages; outages.DOWN_AFTER = 8; from tasks import app"
SETTINGS = """
[channels.chat]
type = "slack"
url = "RECEIVER/chat"

[channels.pager]
type = "pagerduty"
routing_key = "key"
url = "RECEIVER/pager"

[channels.tickets]
type = "webhook"
url = "RECEIVER/tickets"

[kinds.InstanceDown]
window = "1s"  # In a real week, its window is long over by Tuesday.

[[routes]]
kind = "InstanceDown"
channels = ["chat", "pager"]
group_by = ["kind"]
group_wait = "3s"

[[routes]]
kind = "onebeat_*"
channels = ["chat", "pager"]

[[routes]]
kind = "BackupLate"
channels = "tickets"

[[routes]]
kind = "PaymentsFailing"
channels = "chat"
escalate = [{ after = "2s", channels = "pager" }]
remind = "8s"

[checks.orders]
every = "2s"
query = "select 1 as subject where false"

[checks.credits]
every = "2s"
query = "select 1 as subject where false"
"""
RULES = [{"alert": "Watchdog", "expr": "vector(1)"}] + [
    {
        "alert": name,
        "expr": f"last_over_time({name}[5m]) > 0",
        "labels": {"severity": severity},
        "annotations": {"summary": summary},
    }
    for name, severity, summary in [
        ("InstanceDown", "critical", "{{ $labels.instance }} is down"),
        ("SlowQueue", "warning", "The queue is slow"),
        ("BackupLate", "warning", "The backup is late"),
        ("PaymentsFailing", "critical", "Payments are failing"),
    ]
]


class World:
    """What Prometheus scrapes, and what people must have been told so far."""

    def __init__(self, exporter, receiver):
        self._receiver, self._expected = receiver, {"chat": [], "pager": [], "tickets": []}
        self.troubles = set()
        series = [f'InstanceDown{{instance="web{number:02}"}}' for number in range(30)]
        series += ["SlowQueue", "BackupLate", "PaymentsFailing"]
        exporter.answer = lambda _: exported(
            "".join(f"{each} {each.partition('{')[0] in self.troubles:d}\n" for each in series)
        )

    def expect(self, **messages):
        """Wait for these, and see that nothing else has come."""
        __tracebackhide__ = True
        for channel, more in messages.items():
            self._expected[channel] += [more] if isinstance(more, str) else more
        wanted = self._expected
        try:
            wait_for(lambda: all(len(got) >= len(wanted[c]) for c, got in self.told().items()), 45)
        finally:
            assert self.told() == wanted

    def expect_page(self, title):
        self.expect(chat=f"[P1] {title}", pager=f"trigger [P1] {title}")

    def expect_end_of_page(self, title):
        self.expect(chat=f"[RESOLVED] {title}", pager=f"resolve [P1] {title}")

    def expect_quiet(self, seconds):
        time.sleep(seconds)
        self.expect()

    def told(self):
        told, pages = {channel: [] for channel in self._expected}, {}
        for request in self._receiver.accepted:
            sent, channel = request.json, request.path.strip("/")
            if channel == "chat":
                text = sent["text"]
            elif channel == "tickets":
                text = f"{sent['type']} {sent['data']['title']}"
            elif (action := sent["event_action"]) == "trigger":
                action = "log" if sent["dedup_key"] in pages else action  # It pages nobody anew.
                pages.setdefault(sent["dedup_key"], sent["payload"]["summary"])
                text = f"{action} {sent['payload']['summary']}"
            elif sent["dedup_key"] in pages:
                text = f"{action} {pages[sent['dedup_key']]}"
            else:  # PagerDuty ignores an answer to an incident that it does not have.
                continue
            told[channel].append(re.sub(r"for \d+s$", "for a while", text))
        return told


@pytest.fixture
def exporter():
    with Receiver() as exporter:
        yield exporter


def test_people_get_one_message_for_each_thing_that_they_need_to_know(
    site, redis_server, postgres_proxy, receiver, exporter, tmp_path
):
    site.configure(
        SETTINGS.replace("RECEIVER", receiver.url),
        webhook_url=None,
        default_channels=["chat"],
        flap_window="10s",
        database_url=postgres_proxy.url,
        app_database_url=postgres_proxy.url,
    )
    site.write("impatient.py", APP)
    servers = []
    for name in ("east", "west"):
        site.env |= {"ONEBEAT_REPLICA": name, "ONEBEAT_FALLBACK_DIR": str(tmp_path / name)}
        site.worker(app="impatient", concurrency=1, wait=False)
        site.beat(app="impatient", wait=False)
        servers.append(Server(site, name, wait=False))
    redis_server.wait_for_dispatchers(4)
    world = World(exporter, receiver)
    prometheus = Prometheus(site, exporter, [server.wait() for server in servers], RULES)

    def instances_down():
        listed = servers[1].ask("GET", "/api/v2/alerts?filter=alertname=InstanceDown").json()
        return [sum(("stale" in one["annotations"]) == s for one in listed) for s in (False, True)]

    # Monday: 30 instances go down, and stay down all week.
    world.troubles.add("InstanceDown")
    world.expect_page(instances := "30 alerts: InstanceDown")

    # Tuesday: a rule flaps six times.
    for _ in range(6):
        for is_firing in (True, False):
            world.troubles ^= {"SlowQueue"}
            firing = 'ALERTS{alertname="SlowQueue"}'
            wait_for(lambda want=is_firing, q=firing: bool(prometheus.query(q)) == want)
    flap = ["[P2] The queue is slow", "[RESOLVED] The queue is slow"]
    world.expect(chat=[*flap, *flap, flap[0]])
    assert b"flapping" in receiver.accepted[-1].body
    world.expect(chat=flap[1])

    # Wednesday: Prometheus dies, and comes back with a new startsAt for every alert.
    prometheus.process.kill()
    world.expect_page(silent := "Watchdog alertname=Watchdog has not been heard for a while")
    wait_for(lambda: instances_down() == [0, 30], what="all to be stale")
    prometheus.process.start()
    world.expect_end_of_page(silent)
    wait_for(lambda: instances_down() == [30, 0], what="all to be posted again")

    # Thursday: the database goes down, with the ledger in it.
    postgres_proxy.cut()
    world.expect_page(database := "The app's database and Onebeat's ledger are down")
    world.expect_quiet(3)
    postgres_proxy.start()
    world.expect_end_of_page(database)

    # Friday: Redis restarts empty. Nobody needs to know.
    redis_server.kill()
    time.sleep(2)
    redis_server.start()
    holds_for(lambda: instances_down() == [30, 0], 5, "the same incidents")
    world.expect()

    # Saturday: a webhook is revoked, and then mended.
    receiver.answer = lambda request: Answer(410 if request.path == "/tickets" else 200)
    world.troubles.add("BackupLate")
    world.expect_page(refused := 'Could not deliver "The backup is late" to tickets')
    receiver.answer = Answer()
    world.expect(
        tickets="alert.firing The backup is late",
        chat=f"[RESOLVED] {refused}",
        pager=f"resolve [P1] {refused}",
    )

    # Sunday: a P1 is ignored until its reminder.
    world.troubles.add("PaymentsFailing")
    page = "[P1] Escalated: Payments are failing"
    world.expect(
        chat=["[P1] Payments are failing", "[P1] Reminder: Payments are failing"],
        pager=[f"trigger {page}", "log [P1] Reminder: Payments are failing"],
    )
    site.activate()
    [payments] = servers[0].ask("GET", "/api/v2/alerts?filter=alertname=PaymentsFailing").json()
    del payments["labels"]["alertname"]
    assert alerts.ack("PaymentsFailing", subject_of(payments["labels"])).status == "accepted"
    world.expect(chat="[ACKNOWLEDGED] Payments are failing", pager=f"acknowledge {page}")
    world.expect_quiet(8)

    # Everything is mended.
    world.troubles -= {"PaymentsFailing", "BackupLate"}
    world.expect(
        chat="[RESOLVED] Payments are failing",
        pager=f"resolve {page}",
        tickets="alert.resolved The backup is late",
    )
    world.troubles.clear()
    world.expect_end_of_page(instances)
    world.expect_quiet(2)
    assert servers[0].ask("GET", "/api/v2/alerts").json() == []
