"""What an operator waits for: commands, answers and pages on a large ledger, and pruning."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from alerts.alert import key_of
from alerts.store import retention
from benchmarks.figures import Figure
from onebeat import http, runtime
from onebeat.jobs.schedules import Interval
from onebeat_ops import answers
from tests.rig import PostgresServer, Receiver, RedisServer, Site, free_port, is_listening

_COMMANDS = [
    ("--help",),
    ("migrate",),
    ("health", "beat"),
    ("send", "low_credits", "--subject", "1"),
    ("resolve", "service_down", "--subject", "api"),
    ("status",),
    ("why", "low_credits", "--subject", "1"),
    ("history",),
    ("report",),
    ("silence", "list"),
    ("retry",),
    ("doctor",),
]
_TOKEN = "a-token-for-the-benchmark-only"


def measure(quick: bool) -> list[Figure]:
    size = 50_000 if quick else 1_000_000
    with (
        tempfile.TemporaryDirectory() as name,
        RedisServer(Path(name) / "redis") as redis,
        PostgresServer() as postgres,
        Receiver() as receiver,
    ):
        figures = []
        ledgers = {"SQLite": "sqlite:///ledger.db", "PostgreSQL": postgres.create_database()}
        for ledger, url in ledgers.items():
            stores = {"redis_url": redis.url, "database_url": url}
            with Site(Path(name) / ledger, receiver.url, **stores).activate() as site:
                if ledger == "SQLite":
                    figures += _starts(site, 3 if quick else 7)
                fill(runtime.current(), size)
                fill_entries(runtime.current(), size)
                figures += _answers(f"{size:,} alerts on {ledger}")
                figures += _pages(site, size, f"{size:,} alerts and entries on {ledger}")
                figures.append(_pruning(ledger))
        return figures


def fill(current: runtime.Runtime, size: int) -> None:
    """A hard ledger: every incident is open, a tenth of the deliveries wait, and a tenth failed.

    One alert in a thousand is a service_down, the oldest tenth are job_stuck, and the rest are
    low_credits. The newest is an hour old.
    """
    start, step = time.time() - 2 * 3600, 3600 / size
    numbered = f"""
        with recursive n(i) as (select 1 union all select i + 1 from n where i < {size}),
        kinds as (
            select i, cast(i as text) as subject, {start} + i * {step} as at,
                case when i % 1000 = 0 then 'service_down' when i <= {size // 10} then 'job_stuck'
                else 'low_credits' end as kind,
                case i % 10 when 1 then 'pending' when 2 then 'failed' else 'delivered' end as state
            from n
        )
        select *, 'a' || (1000000000 + i) as id, length(kind) || ':' || kind || ':' || i as key
        from kinds"""
    statements = [
        f"create temporary table made as {numbered}",
        """insert into onebeat_alerts (id, key, kind, subject, severity, title, body, labels,
            is_resolve, reason, replica, accepted_at, ends_at, repeats, incident_id)
        select id, key, kind, subject, 'P2', 'Builder ' || subject || ' needs a look', '', '{}',
            false, 'first', 'replica-1', at, at + 86400, i % 7, id from made""",
        """insert into onebeat_incidents (id, key, kind, level, alert_id, opened_at, seen_at, times,
            window_length, ends_at, acked_until, flaps)
        select id, key, kind, 1, id, at, at, 1 + i % 7, 86400, at + 86400, 0, 0 from made""",
        """insert into onebeat_windows (key, alert_id, level, opened_at, ends_at, firing,
            incident_id)
        select key, id, 1, at, at + 86400, true, id from made where true on conflict do nothing""",
        """insert into onebeat_deliveries (alert_id, key, channel, is_resolve, urgent, overtakes,
            state, due_at, expires_at, failures, error, finished_at, reported)
        select id, key, 'ops', false, false, false, state, at + 86400, at + 86400,
            case when state = 'delivered' then 0 else 1 end,
            case when state <> 'delivered' then 'HTTP 500' end,
            case when state <> 'pending' then at end,
            case when state = 'failed' then true end from made""",
        "drop table made",
    ]
    _execute(current, statements)


def fill_entries(current: runtime.Runtime, size: int) -> None:
    """Daily stored entries. A tenth have run in the last hour, and of those one in 100 failed."""
    now, schedule = time.time(), Interval(86400).text
    numbered = f"""
        with recursive n(i) as (select 1 union all select i + 1 from n where i < {size})
        select i, 'sync-' || (10000000 + i) as name, {now - 3600} + i * {3600 / size} as at,
            case when i % 1000 = 0 then 'failed' else 'ran' end as outcome
        from n"""
    statements = [
        f"create temporary table made as {numbered}",
        f"""insert into onebeat_entries (name, source, task, schedule, call, next_due, unreported,
            held, changed_at)
        select name, 'stored', 'crm.sync', '{schedule}', '[[], {{}}, {{}}]', at + 86400, 0, false,
            at from made""",
        f"""insert into onebeat_jobs (name, task, schedule, mode, entry, since, seen_at, paused,
            due, start, started_at, alive_until, outcome, failures, source)
        select name, 'crm.sync', '{schedule}', 'plain', name, at, at, false, at, at, at, at,
            outcome, case when outcome = 'failed' then 1 else 0 end, 'stored'
        from made where i % 10 = 0""",
        """insert into onebeat_runs (job, started_at, token, due, start, replica, outcome, ended_at)
        select name, at, 't', at, at, 'replica-1', outcome, at + 1 from made where i % 10 = 0""",
        "drop table made",
    ]
    _execute(current, statements)


def _execute(current: runtime.Runtime, statements: list[str]) -> None:
    def work(db: sa.Connection) -> None:
        for statement in statements:
            db.execute(sa.text(statement.replace(":", r"\:")))
        if db.dialect.name == "postgresql":  # As autovacuum would have.
            db.execute(sa.text("analyze"))

    current.ledger.write(work, timeout=900)


def _starts(site: Site, times: int) -> Iterator[Figure]:
    """Whole commands on a small ledger, with bytecode cached as it is after an install."""
    cached = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(site.folder / "bytecode")}
    for command in _COMMANDS:
        took = _median_ms(partial(site.onebeat, *command, env=cached, check=False), times)
        yield Figure(f"`onebeat {command[0]}`, start to exit", "ms", took, goal=500)


def _answers(ledger: str) -> Iterator[Figure]:
    current = runtime.current()

    def status() -> None:
        assert answers.status(current, 20).ledger.up

    def why() -> None:
        assert answers.timeline(current, key_of("service_down", 1000))

    asked: dict[str, Callable[[], object]] = {
        "why": why,
        "status": status,
        "history": partial(answers.history, current),
        "history of a common kind": partial(answers.history, current, "low_credits"),
        "history of a rare kind": partial(answers.history, current, "service_down"),
        "history of a kind that has stopped": partial(answers.history, current, "job_stuck"),
    }
    for work, ask in asked.items():
        yield Figure(f"{work}, {ledger}", "ms", _median_ms(ask, 7), goal=200)


def _pages(site: Site, size: int, ledger: str) -> Iterator[Figure]:
    """Each is fetched from a real server, and must hold what it was asked for."""
    port, headers = free_port(), {"Authorization": f"Bearer {_TOKEN}"}
    server = site.spawn("onebeat", "serve", "--port", port, env={"ONEBEAT_TOKEN": _TOKEN})
    server.wait_until(lambda: is_listening(port))
    second = answers.search(runtime.current(), answers.Search()).after
    last_entry = f"sync-{10_000_000 + size}"

    def fetch(path: str, expected: str) -> None:
        reply = http.request("GET", f"http://127.0.0.1:{port}{path}", headers=headers, timeout=60)
        assert reply.status == 200 and expected.encode() in reply.body, path

    for name, path, expected in [
        ("The overview", "/", "needs a look"),
        ("Incidents", "/incidents", "needs a look"),
        ("Incidents, a later page", f"/incidents?after={second}", "needs a look"),
        ("Incidents of a rare kind", "/incidents?kind=service_down", "service_down"),
        ("Incidents, a search with no match", "/incidents?q=nowhere", "Search further"),
        ("Closed incidents, with none", "/incidents?state=closed", "Search further"),
        ("An incident", "/incidents/a1000001000", "Builder 1000 needs"),
        ("Jobs", "/jobs", "sync-10000001"),
        ("Jobs, a search for the last", f"/jobs?q={last_entry}", f"job-{last_entry}"),
        ("Jobs in trouble", "/jobs?state=trouble", "sync-10001000"),
        ("A job", f"/job?name={last_entry}", "How long each run took"),
        ("Failed deliveries", "/deliveries", "needs a look"),
        ("Waiting deliveries", "/deliveries?state=waiting", "needs a look"),
        ("Silences", "/silences", "New silence"),
        ("A silence's preview", "/silences/new?kind=low_credits", "needs a look"),
        ("The report", "/report", "low_credits"),
        ("Activity", "/activity", "Activity"),
    ]:
        took = _median_ms(partial(fetch, path, expected), 5)
        yield Figure(f"Page: {name}, {ledger}", "ms", took, goal=200)
    server.stop()


def _pruning(ledger: str) -> Figure:
    """The sweep's batches, as if the retention had passed for all that is not still waiting."""
    prune = partial(retention.prune, before=time.time() + 2 * 86400, limit=500)
    write, began = runtime.current().ledger.write, time.perf_counter()
    pruned = sum(write(prune, timeout=60) for _ in range(60))
    rate = pruned / (time.perf_counter() - began)
    return Figure(f"Pruning on {ledger}", "alerts/s", rate, higher_is_better=True)


def _median_ms(work: Callable[[], object], times: int) -> float:
    work()  # Warms the caches.
    took = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        took.append(time.perf_counter() - began)
    return statistics.median(took) * 1000
