"""The real Prometheus and the real amtool against `onebeat serve`."""

import json
import time

from onebeat_ops.servers import HOST, find_program
from tests.ops.prometheus import Prometheus, exported
from tests.ops.serving import TOKEN, Server
from tests.rig import Receiver, wait_for

RULES = [
    {"alert": "Hot", "labels": {"severity": "warning"}, "expr": "last_over_time(heat[1m]) > 50"},
    {"alert": "Fire", "labels": {"severity": "P0"}, "expr": "last_over_time(heat[1m]) > 50"},
]


def test_prometheus_posting_to_two_replicas_makes_one_notification_and_one_resolve(site, receiver):
    site.configure('[kinds.Hot]\nwindow = "1s"')  # So that no window is what holds the repeats.
    servers = [Server(site, f"replica-{n}", wait=False) for n in (1, 2)]
    with Receiver() as exporter:
        exporter.answer = exported("heat 99\n")
        prometheus = Prometheus(site, exporter, [server.wait() for server in servers], RULES)
        receiver.wait_for_alerts(2, timeout=90)
        prometheus.wait_for_more_posts(2)
        wait_for(lambda: prometheus.query('onebeat_alerts_firing{severity="P0"}') == [1, 1])

        exporter.answer = exported("heat 1\n")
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
