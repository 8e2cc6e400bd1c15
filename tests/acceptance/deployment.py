"""One running Onebeat that a module's scenarios share. The label `case` keeps them apart."""

import contextlib
import json
import time
from typing import NamedTuple
from urllib.parse import urlencode

from onebeat_ops.servers import find_program
from tests.ops.serving import TOKEN, Server, posted, stamp
from tests.rig import Answer, Receiver, RedisServer, Site, wait_for


class Told(NamedTuple):
    """A message: firing, update, reminder or resolved, and the summaries of the alerts in it."""

    event: str
    names: str


class Deployment:
    def __init__(self, site, receiver, servers, worker):
        self.site, self.receiver, self.servers, self.worker = site, receiver, servers, worker
        self.answers = {}
        """By the path of a channel and a case: how the receiver answers, if not with 200."""
        receiver.answer = lambda r: self.answers.get((r.path, _case_of(r)), Answer())
        site.write("http.yml", json.dumps({"authorization": {"credentials": TOKEN}}))

    def amtool(self, *words, **options):
        flags = f"--alertmanager.url={self.servers[0].url}", "--http.config.file=http.yml"
        return self.site.run(find_program("amtool"), *flags, *words, **options)


class Case:
    def __init__(self, deployment, name):
        self.deployment, self.name, self.server = deployment, name, deployment.servers[0]
        self.began = time.time()

    def alert(self, summary, kind=None, start=None, end=None, **labels):
        """As Prometheus posts it. Unless told otherwise, it is firing and is of its own kind."""
        times = start or self.began, end or time.time() + 240
        alert = posted(kind or summary, *times, {"summary": summary}, case=self.name, **labels)
        return alert | {"generatorURL": f"http://{self.name}.example.com:9090/graph"}

    def post(self, *alerts):
        """To every replica. Returns the first one's counts."""
        replies = [server.post(*alerts) for server in self.deployment.servers]
        assert [reply.status for reply in replies] == [200] * len(replies), replies[0].data
        return replies[0].json()

    def resolve(self, *alerts):
        return self.post(*(alert | {"endsAt": stamp(time.time())} for alert in alerts))

    def get(self, path, *filters, **query):
        pairs = [("filter", each) for each in (f"case={self.name}", *filters)]
        reply = self.server.ask("GET", f"/api/v2/{path}?{urlencode([*pairs, *query.items()])}")
        assert reply.status == 200, reply.data
        return reply.json()

    def listed(self, *filters, **query):
        return sorted(
            one["annotations"]["summary"] for one in self.get("alerts", *filters, **query)
        )

    def silence(self, seconds=600, after=0, regex=False, **labels):
        start = time.time() + after
        matchers = [{"name": n, "value": v, "isRegex": regex} for n, v in labels.items()]
        silence = {"matchers": [*matchers, {"name": "case", "value": self.name}], "comment": "Work"}
        silence |= {"startsAt": stamp(start), "endsAt": stamp(start + seconds)}
        return self.server.ask("POST", "/api/v2/silences", silence).json()["silenceID"]

    def end_silence(self, silence_id):
        assert self.server.ask("DELETE", f"/api/v2/silence/{silence_id}").status == 200

    def requests(self, path="/"):
        requests = list(self.deployment.receiver.requests)
        return [each for each in requests if (each.path, _case_of(each)) == (path, self.name)]

    def told(self, path="/"):
        return [_told(each.json) for each in self.requests(path) if each.status == 200]

    def changes(self, path="/"):
        """What was told, with a run of like reminders as one."""
        told = self.told(path)
        pairs = zip([None, *told], told, strict=False)
        return [now for before, now in pairs if now != before or now.event != "reminder"]

    def wait_for(self, event, names, path="/"):
        """Until that is the latest message. Returns when it came."""
        __tracebackhide__ = True
        try:
            wait_for(lambda: self.told(path)[-1:] == [(event, names)])
        except AssertionError:
            raise AssertionError(f"No {event} of {names} after {self.changes(path)}") from None
        return self.requests(path)[-1].time


@contextlib.contextmanager
def deployed(folder, tables, servers=1, worker=True, **settings):
    """In `tables`, RECEIVER stands for the receiver's address."""
    with RedisServer(folder / "redis") as redis, Receiver() as receiver:
        settings |= {"redis_url": redis.url, "database_url": f"sqlite:///{folder / 'ledger.db'}"}
        with Site(folder / "site", receiver.url, default_channels=["ops"], **settings) as site:
            site.configure(tables.replace("RECEIVER", receiver.url))
            starting = [Server(site, f"replica-{n}", wait=False) for n in range(servers)]
            running = site.worker("-P", "solo") if worker else None
            yield Deployment(site, receiver, [server.wait() for server in starting], running)


def _case_of(request):
    return request.json["data"]["labels"].get("case")


def _told(message):
    data = message["data"]
    lines = [line.partition("] ")[2] for line in data["body"].splitlines() if line.startswith("[P")]
    event = data.get("event") or message["type"].removeprefix("alert.")
    return Told(event, " ".join(sorted(lines or [data["title"]])))
