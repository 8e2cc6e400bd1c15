"""A real Prometheus, which posts to `onebeat serve`."""

import json

import urllib3

from onebeat_ops.servers import HOST, find_program
from tests.ops.serving import TOKEN
from tests.rig import Answer, free_port, is_listening, wait_for


def exported(text):
    return Answer(200, {"Content-Type": "text/plain; version=0.0.4"}, text)


class Prometheus:
    """Scrapes `exporter` and the servers, and evaluates `rules`, each second."""

    def __init__(self, site, exporter, servers, rules):
        self._rules = rules
        ours = {
            "authorization": {"credentials": TOKEN},
            "static_configs": [{"targets": [f"{HOST}:{server.port}" for server in servers]}],
        }
        heat = {"job_name": "heat", "static_configs": [{"targets": [f"{HOST}:{exporter.port}"]}]}
        group = {"name": "heat", "interval": "1s", "rules": rules}
        site.write("rules.yml", json.dumps({"groups": [group]}))
        config = {
            "global": {"scrape_interval": "1s"},
            "rule_files": ["rules.yml"],
            "alerting": {"alertmanagers": [ours]},
            "scrape_configs": [heat | {"honor_labels": True}, {"job_name": "onebeat", **ours}],
        }
        site.write("prometheus.yml", json.dumps(config))
        self.port = free_port()
        self.process = site.spawn(
            find_program("prometheus"),
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=tsdb",
            "--rules.alert.resend-delay=3s",  # It vouches for an alert for four times this.
            f"--web.listen-address={HOST}:{self.port}",
        ).wait_until(lambda: is_listening(self.port))

    def own(self, name):
        lines = urllib3.request("GET", f"http://{HOST}:{self.port}/metrics").data.decode()
        return [float(line.split()[-1]) for line in lines.splitlines() if line.startswith(name)]

    def wait_for_more_posts(self, rounds):
        sent = "prometheus_notifications_sent_total"
        wanted = max(self.own(sent)) + rounds * len(self._rules)
        wait_for(lambda: min(self.own(sent)) >= wanted, 60, "more posts to each replica")

    def query(self, expression):
        url = f"http://{HOST}:{self.port}/api/v1/query"
        found = urllib3.request("GET", url, fields={"query": expression}).json()
        return [float(one["value"][1]) for one in found["data"]["result"]]
