"""The real Prometheus and the real amtool against `onebeat serve`."""

import json
import time

import urllib3

from onebeat_ops.servers import HOST, find_program
from tests.ops.serving import TOKEN, Server
from tests.rig import Answer, Receiver, free_port, is_listening, wait_for

RULES = [
    {"alert": "Hot", "labels": {"severity": "warning"}, "expr": "last_over_time(heat[1m]) > 50"},
    {"alert": "Fire", "labels": {"severity": "P0"}, "expr": "last_over_time(heat[1m]) > 50"},
]


class Prometheus:
    """Scrapes `exporter` and the servers, and posts to every server each second."""

    def __init__(self, site, exporter, servers):
        ours = {
            "authorization": {"credentials": TOKEN},
            "static_configs": [{"targets": [f"{HOST}:{server.port}" for server in servers]}],
        }
        heat = {"job_name": "heat", "static_configs": [{"targets": [f"{HOST}:{exporter.port}"]}]}
        # A firing alert is valid for four intervals of its group, which a busy machine needs.
        group = {"name": "heat", "interval": "2s", "rules": RULES}
        site.write("rules.yml", json.dumps({"groups": [group]}))
        config = {
            "global": {"scrape_interval": "1s"},
            "rule_files": ["rules.yml"],
            "alerting": {"alertmanagers": [ours]},
            "scrape_configs": [heat, {"job_name": "onebeat", **ours}],
        }
        site.write("prometheus.yml", json.dumps(config))
        self.port = free_port()
        site.spawn(
            find_program("prometheus"),
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=tsdb",
            "--rules.alert.resend-delay=1s",
            f"--web.listen-address={HOST}:{self.port}",
        ).wait_until(lambda: is_listening(self.port))

    def own(self, name):
        lines = urllib3.request("GET", f"http://{HOST}:{self.port}/metrics").data.decode()
        return [float(line.split()[-1]) for line in lines.splitlines() if line.startswith(name)]

    def wait_for_more_posts(self, rounds):
        sent = "prometheus_notifications_sent_total"
        wanted = max(self.own(sent)) + rounds * len(RULES)
        wait_for(lambda: min(self.own(sent)) >= wanted, 60, "more posts to each replica")

    def query(self, expression):
        url = f"http://{HOST}:{self.port}/api/v1/query"
        found = urllib3.request("GET", url, fields={"query": expression}).json()
        return [float(one["value"][1]) for one in found["data"]["result"]]


def test_prometheus_posting_to_two_replicas_makes_one_notification_and_one_resolve(site, receiver):
    site.configure('[kinds.Hot]\nwindow = "1s"')  # So that no window is what holds the repeats.
    servers = [Server(site, f"replica-{n}", wait=False) for n in (1, 2)]
    with Receiver() as exporter:
        text = {"Content-Type": "text/plain; version=0.0.4"}
        exporter.answer = Answer(200, text, "heat 99\n")
        prometheus = Prometheus(site, exporter, [server.wait() for server in servers])
        receiver.wait_for_alerts(2, timeout=90)
        prometheus.wait_for_more_posts(2)
        wait_for(lambda: prometheus.query('onebeat_alerts_firing{severity="P0"}') == [1, 1])

        exporter.answer = Answer(200, text, "heat 1\n")
        receiver.wait_for_alerts(2, type="alert.resolved", timeout=60)
        prometheus.wait_for_more_posts(2)
        assert prometheus.own("prometheus_notifications_errors_total") == [0, 0]

    for type in ("alert.firing", "alert.resolved"):
        got = sorted((alert["kind"], alert["severity"]) for alert in receiver.alerts(type=type))
        assert got == [("Fire", "P0"), ("Hot", "P2")]


def test_amtool_adds_and_queries_alerts_and_silences(site, receiver):
    server = Server(site)
    site.write("http.yml", json.dumps({"authorization": {"credentials": TOKEN}}))
    program = find_program("amtool")

    def amtool(*words):
        flags = f"--alertmanager.url={server.url}", "--http.config.file=http.yml"
        return site.run(program, *flags, *words).stdout.strip()

    def alerts(*words):
        found = json.loads(amtool("-o", "json", "alert", "query", *words)) or []
        return sorted(one["labels"]["host"] for one in found)

    def silences(*words):
        return json.loads(amtool("-o", "json", "silence", "query", *words)) or []

    for host in ("db1", "db1", "web1"):
        amtool("alert", "add", "DiskFull", f"host={host}", "--annotation=summary=Nearly full")
    assert len(receiver.wait_for_alerts(2)) == 2
    assert "Nearly full" in amtool("alert", "query")
    assert alerts() == alerts("DiskFull") == alerts("--receiver=ops") == ["db1", "web1"]
    assert alerts('host=~"db\\d"') == alerts("host!=web1") == ["db1"]
    assert alerts("Other") == []

    first = amtool(
        "silence", "add", "DiskFull", "host=~db.*", "--comment=New disks", "--author=ops"
    )
    [silence] = silences("alertname=DiskFull")
    assert (silence["id"], silence["comment"], silence["createdBy"]) == (first, "New disks", "ops")
    assert silences("alertname=Other") == []
    assert "New disks" in site.onebeat("silence", "list").stdout
    amtool("alert", "add", "DiskFull", "host=db2")
    assert (alerts(), alerts("--silenced")) == (["web1"], ["db1", "db2"])

    amtool("silence", "update", first, "--comment=Still waiting")
    [updated] = silences()
    assert (updated["comment"], updated["matchers"]) == ("Still waiting", silence["matchers"])
    amtool("silence", "expire", updated["id"])
    assert (silences(), len(silences("--expired"))) == ([], 2)
    assert len(receiver.alerts()) == 2
    amtool("alert", "add", "DiskFull", "host=db2")
    assert receiver.wait_for_alerts(3)[-1]["subject"] == "host=db2"

    ended = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 60))
    amtool("alert", "add", "DiskFull", "host=db1", f"--end={ended}")
    assert receiver.wait_for_alerts(type="alert.resolved")[0]["subject"] == "host=db1"
    assert alerts() == ["db2", "web1"]

    with_password = f"--alertmanager.url=http://onebeat:{TOKEN}@{HOST}:{server.port}"
    assert "DiskFull" in site.run(program, with_password, "alert", "query").stdout
    assert site.run(program, f"--alertmanager.url={server.url}", "alert", check=False).returncode
