"""examples/django, run as its README and its Procfile say."""

import contextlib
import itertools
import json
import re
import shlex
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
import urllib3

from onebeat_ops.servers import HOST
from tests.rig import (
    PgBouncer,
    Site,
    TlsRedisServer,
    free_port,
    holds_for,
    wait_for,
    wait_until_ready,
)

EXAMPLE = Path(__file__).parents[2] / "examples" / "django"
PERIOD = 2
POOL_SIZE = 5

QUICK_SETTINGS = f"""
    from shop.settings import *

    for entry in CELERY_BEAT_SCHEDULE.values():
        entry["schedule"] = {PERIOD}
    CELERY_ONEBEAT["checks"]["low_credits"]["every"] = {PERIOD}
    CELERY_WORKER_CONCURRENCY = 1
"""

CUSTOMERS = """
import json
from django.test import Client
from billing.models import Customer, Machine

sessions = {}
for name, credits in {"rich": 10_000, "poor": 500, "idle": 500}.items():
    customer = Customer.objects.create(username=name, credits=credits)
    if name != "idle":
        Machine.objects.create(customer=customer)
    browser = Client()
    browser.force_login(customer)
    sessions[name] = browser.session.session_key
print(json.dumps(sessions))
"""

# PgBouncer itself sets these four for each client.
SESSION_STATE = """
    select name from pg_settings where source = 'session'
        and name not in ('application_name', 'client_encoding', 'DateStyle', 'TimeZone')
    union all select statement from pg_prepared_statements
    union all select mode from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A copy of the example, with none of the developer's stores or channels."""
    for name in ("DATABASE_URL", "REDIS_URL", "OPS_WEBHOOK_URL", "DJANGO_SETTINGS_MODULE"):
        monkeypatch.delenv(name, raising=False)
    left_out = shutil.ignore_patterns("db.sqlite3", ".onebeat", "__pycache__")
    with Site(shutil.copytree(EXAMPLE, tmp_path / "shop", ignore=left_out)) as site:
        site.config.unlink()
        del site.env["ONEBEAT_CONFIG"]
        yield site


def test_its_own_tests_pass_with_no_server_under_both_runners(project):
    assert "5 passed in" in project.run("pytest", "-q", "-W", "error").stdout
    assert "Ran 2 tests" in project.run("python", "manage.py", "test").stderr
    assert not (project.folder / ".onebeat").exists()


def test_on_a_laptop_an_alert_is_printed_once_with_no_server(project):
    project.run("python", "manage.py", "makemigrations", "--check")
    code = "import alerts; alerts.send('hello', title='Hi'); alerts.send('hello', title='Hi')"
    done = project.run("python", "manage.py", "shell", "-v", "0", "-c", code)
    assert (done.stdout.count("Hi"), done.stderr) == (1, "")


def test_the_docs_quote_the_example_faithfully():
    """Line for line and in order, but for indentation and what `...` leaves out."""

    def flat(text):
        return "\n".join(line.strip() for line in text.splitlines() if line.strip())

    sources = [flat(path.read_text()) for path in (*EXAMPLE.rglob("*.py"), EXAMPLE / "Procfile")]
    page = (EXAMPLE.parents[1] / "docs" / "django.md").read_text()
    quotes = re.findall(r"^```(?:py|procfile)\n(.*?)^```", page, re.M | re.S)
    assert quotes
    for quote in quotes:
        pattern = ".*".join(map(re.escape, flat(quote).split("\n...\n")))
        assert any(re.search(pattern, source, re.S) for source in sources), quote


class Deployment:
    """The Procfile's processes, with two beats, and three customers who are logged in."""

    def __init__(self, site, pooler, redis, receiver) -> None:
        self.site, self.redis, self.receiver = site, redis, receiver
        self.database_url = pooler.url.replace("postgresql+psycopg", "postgres")
        self.address = f"{HOST}:{free_port()}"
        site.write("quick_settings.py", QUICK_SETTINGS)
        site.env |= {
            "DJANGO_SETTINGS_MODULE": "quick_settings",
            "SECRET_KEY": "only for this test",
            "DATABASE_URL": self.database_url,
            "REDIS_URL": redis.bare_url,
            "REDIS_SELF_SIGNED": "1",
            "OPS_WEBHOOK_URL": receiver.url,
            "GUNICORN_CMD_ARGS": f"--bind {self.address}",
            "HOME": str(site.folder),  # Where gunicorn puts its control socket.
        }

    def start(self) -> None:
        site = self.site
        lines = (site.folder / "Procfile").read_text().splitlines()
        commands = dict(line.split(": ", 1) for line in lines)
        for step in commands.pop("release").split(" && "):
            site.run(*shlex.split(step))
        web, *celery = [
            site.spawn(*shlex.split(commands[name]), name=name, env={"ONEBEAT_REPLICA": replica})
            for name, replica in [
                ("web", "one"),
                ("worker", "one"),
                ("beat", "one"),
                ("billing", "two"),
                ("beat", "two"),
            ]
        ]
        seeded = site.run("python", "manage.py", "shell", "-v", "0", "-c", CUSTOMERS)
        self.sessions = json.loads(seeded.stdout)
        web.wait_for_text("Booting worker")
        self.worker, _, self.billing_worker, _ = map(wait_until_ready, celery)

    def onebeat(self, *args):
        return json.loads(self.site.onebeat("-A", "shop", *args, "--json").stdout)

    def connect(self):
        return psycopg.connect(self.database_url, prepare_threshold=None)

    def sql(self, statement):
        with self.connect() as db:
            return db.execute(statement).fetchall()

    def ask_for_refund(self, customer, credits) -> int:
        token = "t" * 32
        cookies = f"sessionid={self.sessions[customer]}; csrftoken={token}"
        return (
            urllib3.PoolManager(retries=False)
            .request(
                "POST",
                f"http://{self.address}/refunds/",
                fields={"credits": str(credits), "csrfmiddlewaretoken": token},
                headers={"Cookie": cookies},
                redirect=False,
                timeout=30,
            )
            .status
        )

    def told(self) -> list[tuple[str, str]]:
        """The kind and the customer of every alert so far."""
        return sorted((each["kind"], each["title"].split()[0]) for each in self.receiver.alerts())


@pytest.fixture
def shop(project, postgres_url, receiver, tmp_path):
    with (
        PgBouncer(postgres_url, size=POOL_SIZE) as pooler,
        TlsRedisServer(tmp_path / "redis", name="redis.example.com", password="secret") as redis,
    ):
        shop = Deployment(project, pooler, redis, receiver)
        shop.start()
        yield shop


def test_deployed_everything_happens_once_and_the_app_is_unharmed(shop):
    """One test, since the processes take longer to start than all of it takes to show."""
    shop.receiver.wait_for_alerts(1, "low_credits")
    with a_slow_transaction_survives(shop):
        a_view_alerts_once_and_only_on_commit(shop)
        scheduled_tasks_run_once_on_their_queues(shop)
        the_command_knows_the_app(shop)
    assert shop.told() == [("low_credits", "poor"), ("refund_requested", "rich")]
    assert len(shop.receiver.requests) == 2, "Onebeat raised an alert of its own"
    for process in shop.site.processes:
        assert "Traceback" not in process.output()

    alerts_go_once_with_redis_dead(shop)

    for process in shop.site.processes:
        process.kill()
    no_pooled_session_bears_a_trace(shop)


@contextlib.contextmanager
def a_slow_transaction_survives(shop):
    """It idles for longer than Onebeat lets its own, on a session that Onebeat has used."""
    with shop.connect() as db:
        db.execute("update billing_customer set email = 'a@example.com' where username = 'idle'")
        until = time.monotonic() + 7
        yield
        time.sleep(max(0, until - time.monotonic()))
    assert shop.sql("select username from billing_customer where email <> ''") == [("idle",)]


def a_view_alerts_once_and_only_on_commit(shop):
    assert shop.ask_for_refund("poor", 9999) == 400
    with ThreadPoolExecutor() as browsers:
        assert list(browsers.map(shop.ask_for_refund, ["rich"] * 6, [10] * 6)) == [302] * 6
    assert shop.sql("select count(*), sum(credits) from billing_refund") == [(6, 60)]
    shop.receiver.wait_for_alerts(1, "refund_requested")


def scheduled_tasks_run_once_on_their_queues(shop):
    charges = 'select start, "end" from billing_charge where machine_id = 1 order by start'
    wait_for(lambda: len(shop.sql(charges)) >= 4, what="four runs of the meter")
    for (_, end), (start, _) in itertools.pairwise(shop.sql(charges)):
        assert start == end
    balance = """select credits + (select sum(credits) from billing_charge where machine_id = 1)
        from billing_customer where username = 'rich'"""
    assert shop.sql(balance) == [(10_000 - 60,)]

    wait_for(lambda: len(shop.sql("select id from billing_report")) >= 4, what="four reports")
    [(written,)] = shop.sql("select count(*) from billing_report")
    counted_at = time.time()
    runs = shop.onebeat("history", "--jobs", "--limit", "1000")
    due_times = {run["window"] for run in runs if "report" in run["job"]}
    assert written <= sum(due <= counted_at for due in due_times)  # The last may yet be queued.

    assert "meter_usage[" in shop.billing_worker.output()
    assert "meter_usage[" not in shop.worker.output()
    assert "write_report[" not in shop.billing_worker.output()


def the_command_knows_the_app(shop):
    status = shop.onebeat("status")
    assert status["problems"] == []
    assert [each["name"] for each in status["replicas"] if "beat" in each["alive"]] == [
        "one",
        "two",
    ]


def alerts_go_once_with_redis_dead(shop):
    before = shop.told()
    shop.redis.kill()
    assert shop.ask_for_refund("idle", 10) == 302
    shop.sql("update billing_customer set credits = 599 where username = 'rich' returning id")

    expected = sorted([*before, ("refund_requested", "idle"), ("low_credits", "rich")])
    shop.receiver.wait_for_alerts(len(expected))
    holds_for(lambda: shop.told() == expected, 1.5 * PERIOD, "one copy of each alert")


def no_pooled_session_bears_a_trace(shop):
    with contextlib.ExitStack() as stack:  # Open transactions hold every session of the pool.
        sessions = [stack.enter_context(shop.connect()) for _ in range(POOL_SIZE)]
        assert [db.execute(SESSION_STATE).fetchall() for db in sessions] == [[]] * POOL_SIZE
