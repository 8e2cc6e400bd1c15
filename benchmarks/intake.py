"""Posting alerts over HTTP to `onebeat serve`, beside the same requests to Alertmanager.

One client posts on one connection. Onebeat commits each new alert to disk before it answers, and
Alertmanager keeps them in memory.
"""

import json
import statistics
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import urllib3

from benchmarks.alerts import BATCH, distinct, latency, storm
from benchmarks.figures import Figure
from benchmarks.systems import Alertmanager, Onebeat, System, running
from onebeat_ops.servers import HOST, free_port, is_listening

_TOKEN = "a-token-for-the-benchmark-only"
_LARGE = 2000


class _Posting(System):
    _http: urllib3.HTTPConnectionPool
    starts_at: str | None = None
    """If set, alerts carry times, as those of Prometheus do."""

    def send(self, kind, subject):
        self.send_batch(kind, [subject])

    def send_batch(self, kind, subjects):
        ends_at = (datetime.now(UTC) + timedelta(minutes=4)).isoformat()
        times = {"startsAt": self.starts_at, "endsAt": ends_at} if self.starts_at else {}
        body = [
            {
                "labels": {"alertname": kind, "builder": str(n), "severity": "warning"},
                "annotations": {"summary": f"Builder {n} is low"},
                **times,
            }
            for n in subjects
        ]
        assert self._http.request("POST", "/api/v2/alerts", body=json.dumps(body)).status == 200


class _Served(_Posting, Onebeat):
    def __init__(self, stack) -> None:
        super().__init__(stack)
        port = free_port()
        server = self.site.spawn("onebeat", "serve", "--port", port, env={"ONEBEAT_TOKEN": _TOKEN})
        server.wait_until(lambda: is_listening(port))
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {_TOKEN}"}
        self._http = urllib3.HTTPConnectionPool(HOST, port, headers=headers)


class _Peer(_Posting, Alertmanager):
    pass


def _storm_of_events(system: _Posting, seconds: float) -> float:
    system.starts_at = datetime.now(UTC).isoformat()
    rate = storm(system, seconds, 1000, BATCH)
    system.starts_at = None
    return rate


def _one_large_request(system: System) -> float:
    began = time.time()
    system.send_batch(f"large{began}", range(_LARGE))
    return _LARGE / (system.sink.wait_for_more(_LARGE) - began)


def measure(quick: bool) -> list[Figure]:
    seconds, count, rounds = (0.5, 500, 1) if quick else (2, 2000, 3)
    work: dict[tuple[str, str], Callable[[_Posting], float]] = {
        ("post to arrival, idle", "ms"): lambda system: latency(system, count // 25),
        ("repeats, one a request", "/s"): lambda system: storm(system, seconds, 1000, 1),
        ("repeats, 100 a request", "/s"): lambda system: storm(system, seconds, 1000, BATCH),
        ("repeats with startsAt, 100 a request", "/s"): lambda s: _storm_of_events(s, seconds),
        ("distinct alerts, one a request", "/s"): lambda system: distinct(system, count, 1),
        ("distinct alerts, 100 a request", "/s"): lambda system: distinct(system, count, BATCH),
        (f"distinct alerts, {_LARGE:,} a request", "/s"): _one_large_request,
    }

    def run(kind: type[_Posting]) -> list[float]:
        with running(kind) as system:
            distinct(system, BATCH, 1)
            return [statistics.median(do(system) for _ in range(rounds)) for do in work.values()]

    return [
        Figure(f"HTTP: {name}", unit, ours, Alertmanager.name, theirs, unit != "ms")
        for (name, unit), ours, theirs in zip(work, run(_Served), run(_Peer), strict=True)
    ]
