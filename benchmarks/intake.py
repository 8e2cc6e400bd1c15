"""Posting alerts over HTTP to `onebeat serve`, beside the same requests to Alertmanager.

wrk posts the repeats, and one Python client the new alerts. Onebeat commits each new alert to disk
before it answers, and Alertmanager keeps them in memory. The ledger is PostgreSQL unless named.
"""

import contextlib
import itertools
import json
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial

import urllib3

from benchmarks.alerts import BATCH, distinct, latency
from benchmarks.figures import Figure
from benchmarks.systems import Alertmanager, Onebeat, System, running
from onebeat_ops.servers import HOST, find_program, free_port, is_listening
from tests.rig import PostgresServer

_TOKEN = "a-token-for-the-benchmark-only"
_HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {_TOKEN}"}
_PATH = "/api/v2/alerts"
_KEYS, _LARGE = 1000, 2000
_IN_TURN = """
local requests, turn = {}, 0
function init(args)
  for body in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, nil, body)
  end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
"""
_kinds = map("storm{}".format, itertools.count())


class _Posting(System):
    _http: urllib3.HTTPConnectionPool
    _storms: dict[bool, tuple[str, dict[str, str]]]

    def send(self, kind, subject):
        self.send_batch(kind, [subject])

    def send_batch(self, kind, subjects, times=None):
        assert self._http.request("POST", _PATH, body=_body(kind, subjects, times)).status == 200

    def prepare_storms(self) -> None:
        """Raise the alerts that will be repeated: some plain, and some with Prometheus's times."""
        now = datetime.now(UTC)
        times = {"startsAt": now.isoformat(), "endsAt": (now + timedelta(minutes=10)).isoformat()}
        self._storms = {False: (next(_kinds), {}), True: (next(_kinds), times)}
        for kind, its_times in self._storms.values():
            self.send_batch(kind, range(_KEYS), its_times)
            self.sink.wait_for_more(_KEYS)

    def storm(self, seconds: int, connections: int, batch: int, timed: bool = False) -> float:
        """Repeats a second."""
        kind, times = self._storms[timed]
        bodies = [_body(kind, range(n, n + batch), times) for n in range(0, _KEYS, batch)]
        (self.folder / "bodies").write_text("\n".join(bodies))
        (self.folder / "in_turn.lua").write_text(_IN_TURN)
        command = [find_program("wrk"), "-t1", f"-c{connections}", f"-d{seconds}", "-sin_turn.lua"]
        command += ["--timeout=30", *(f"-H{name}: {value}" for name, value in _HEADERS.items())]
        command += [f"http://{HOST}:{self._http.port}{_PATH}", "--", "bodies"]
        report = subprocess.check_output(command, cwd=self.folder, text=True)
        assert "Non-2xx" not in report and "Socket errors" not in report, report
        self.send_batch(kind, [0], times)  # Waits behind the requests that wrk has left.
        self.sink.wait_for_more(0)
        return batch * float(re.search(r"Requests/sec:\s*(\S+)", report)[1])


class _Served(_Posting, Onebeat):
    def __init__(self, stack, **options) -> None:
        super().__init__(stack, **options)
        port = free_port()
        server = self.site.spawn("onebeat", "serve", "--port", port, env={"ONEBEAT_TOKEN": _TOKEN})
        server.wait_until(lambda: is_listening(port))
        self._http = urllib3.HTTPConnectionPool(HOST, port, headers=_HEADERS)


class _Peer(_Posting, Alertmanager):
    pass


def _body(kind: str, subjects, times: dict[str, str] | None) -> str:
    alerts = [
        {
            "labels": {"alertname": kind, "builder": str(n), "severity": "warning"},
            "annotations": {"summary": f"Builder {n} is low"},
            **(times or {}),
        }
        for n in subjects
    ]
    return json.dumps(alerts)


def _one_large_request(system: System) -> float:
    began = time.time()
    system.send_batch(f"large{began}", range(_LARGE))
    return _LARGE / (system.sink.wait_for_more(_LARGE) - began)


def measure(quick: bool) -> list[Figure]:
    count, rounds = (200, 1) if quick else (500, 3)
    idle = "post to arrival, idle"
    repeats: dict[str, Callable[[_Posting], float]] = {}
    goals = {}
    for timed, batch, connections in itertools.product((False, True), (1, BATCH), (1, 4, 16)):
        if connections == 16 or not timed:
            name = f"repeats{' with times' * timed}, {batch} a request, {connections} connection"
            name += "s" * (connections > 1)
            options = {"connections": connections, "batch": batch, "timed": timed}
            # The ledger is told of an alert with times every five seconds. A run must include that.
            repeats[name] = partial(_Posting.storm, seconds=5 if timed else 1, **options)
            goals[name] = None if connections < 16 else 0.4 if batch == 1 else 1
    new: dict[str, Callable[[_Posting], float]] = {
        idle: lambda system: latency(system, count // 25),
        "distinct alerts, 1 a request": lambda system: distinct(system, count, 1),
        "distinct alerts, 100 a request": lambda system: distinct(system, count, BATCH),
        f"distinct alerts, {_LARGE:,} a request": _one_large_request,
    }

    def compare(ours: _Posting, peer: _Posting, work: dict, where: str = "") -> list[Figure]:
        """The two take turns, so that both meet the same machine."""
        figures = []
        for name, do in work.items():
            turns = [(do(ours), do(peer)) for _ in range(rounds)]
            mine, theirs = map(statistics.median, zip(*turns, strict=True))
            unit, facts = "ms" if name == idle else "/s", (theirs, name != idle, goals.get(name))
            figures.append(Figure(f"HTTP: {name}{where}", unit, mine, peer.name, *facts))
        return figures

    @contextlib.contextmanager
    def side_by_side(**options):
        with running(_Served, **options) as ours, running(_Peer) as peer:
            for system in (ours, peer):
                distinct(system, BATCH, 1)
            yield ours, peer

    with (
        PostgresServer() as postgres,
        side_by_side(database_url=postgres.create_database()) as both,
    ):
        for system in both:
            system.prepare_storms()
        figures = compare(*both, repeats | new)
    if not quick:
        with side_by_side() as both:
            figures += compare(*both, dict(list(new.items())[:3]), ", SQLite")
    return figures
