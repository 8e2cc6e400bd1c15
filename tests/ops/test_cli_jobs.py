"""Running, previewing, approving and pausing jobs from the command line, and `health`."""

import json
import sqlite3
from contextlib import closing

import pytest

from onebeat_ops.up.demo.simulator import Simulator
from tests.jobs.project import Project
from tests.ops.test_cli import in_a_terminal
from tests.reconcile.world import World
from tests.rig import wait_for

# A window that does not end during a test.
YEARLY = "365d"


def ask(site, *args):
    return json.loads(site.onebeat(*args, "--json").stdout)


@pytest.fixture
def credits(site):
    with closing(sqlite3.connect(site.folder / "app.db")) as db:
        db.executescript("create table b (id, credits); insert into b values (7, 3), (8, 50)")
    check = f"""
        [checks.low_credits]
        every = "{YEARLY}"
        query = "select id as subject, credits from b where credits < 5"
        title = "{{credits}} credits left"
        """
    site.configure(check, app_database_url="sqlite:///app.db")
    return site


@pytest.fixture
def world(site, tmp_path):
    with Simulator() as simulator:
        world = World(site, simulator, f"sqlite:///{tmp_path / 'app.db'}")
        world.configure(every=YEARLY)
        yield world
        world.engine.dispose()


def test_a_check_is_previewed_run_once_and_forced(credits, receiver):
    credits.configure('[checks.other]\nevery = "1m"\nurl = "${NOT_SET_HERE}"')
    assert "3 credits left" in credits.onebeat("run", "low_credits", "--dry-run").stdout
    assert receiver.requests == [] and ask(credits, "history", "--jobs") == []

    assert ask(credits, "run", "low_credits")["accepted"] == 1
    assert "--force" in credits.onebeat("run", "checks.low_credits").stdout
    assert "duplicate: 1" in credits.onebeat("run", "low_credits", "--force").stdout
    assert len(receiver.alerts()) == 1
    assert credits.onebeat("history", "--jobs", "low_credits").stdout.count("rows: 1") == 2
    typo = credits.onebeat("run", "low_credit", check=False)
    assert "did you mean low_credits?" in typo.stderr


def test_a_paused_job_does_not_run_until_it_is_resumed(credits):
    credits.config.write_text(credits.config.read_text().replace(YEARLY, "0.1s"))
    credits.onebeat("run", "low_credits")
    assert credits.onebeat("pause", "low_credits").stdout == "Paused checks.low_credits.\n"
    assert [job["state"] for job in ask(credits, "status")["jobs"]] == ["paused"]
    assert ask(credits, "run", "low_credits")["reason"] == "the job is paused"
    credits.onebeat("resume", "low_credits")
    assert ask(credits, "run", "low_credits")["outcome"] == "ran"


def test_a_check_that_fails_is_one_line_and_shows_in_status(credits):
    credits.config.write_text(credits.config.read_text().replace("from b", "from absent"))
    done = credits.onebeat("run", "low_credits", check=False)
    [message] = done.stderr.splitlines()
    assert done.returncode == 1 and "no such table: absent" in message
    assert "The job checks.low_credits: failing" in credits.onebeat("status").stdout


def test_a_dry_run_shows_the_diff_and_a_run_writes_it(world):
    site, sandbox = world.site, world.project(really="paused")
    orphan = world.provider.start(age=3600)
    lines = [
        line.split() for line in site.onebeat("run", "reconcile", "--dry-run").stdout.split("\n")
    ]
    assert lines[1] == ["1", sandbox, "running", "paused", "proposed"] and orphan in lines[2]
    assert ask(site, "run", "reconcile", "--dry-run")["changes"][0]["new"] == "paused"
    assert world.statuses() == {sandbox: "running"}

    assert "changed: 1" in site.onebeat("run", "reconcile").stdout
    assert world.statuses() == {sandbox: "paused"}
    assert sandbox in site.onebeat("history", "--reconcile").stdout


def test_a_pass_shows_progress_only_in_a_terminal(world):
    world.projects(150)
    assert "Listing" in in_a_terminal(world.site, "run", "reconcile", "--dry-run")
    assert world.site.onebeat("run", "reconcile", "--dry-run").stderr == ""


def test_approve_lets_a_stopped_pass_through(world):
    site = world.site
    world.projects(5)
    world.projects(15, really="gone")
    assert "no pass is waiting" in site.onebeat("approve").stdout
    assert "guard would stop" in site.onebeat("run", "reconcile", "--dry-run").stdout
    stopped = site.onebeat("run", "reconcile", check=False)
    assert stopped.returncode == 1 and "onebeat approve" in stopped.stderr
    approved = ask(site, "approve")
    assert (approved["outcome"], approved["approved"], approved["waiting"]) == ("ran", 15, 15)


def test_health_answers_for_this_replica_alone(credits, redis_server):
    def health(role, replica):
        env = {"ONEBEAT_REPLICA": replica}
        return credits.onebeat("health", role, env=env, check=False).returncode

    worker = credits.worker(concurrency=1, env={"ONEBEAT_REPLICA": "a"})
    credits.beat(env={"ONEBEAT_REPLICA": "b"})
    wait_for(lambda: health("worker", "a") == health("beat", "b") == 0)
    assert health("beat", "a") == health("worker", "b") == 1
    status = wait_for(lambda: (found := ask(credits, "status"))["jobs"] and found)
    assert [replica["name"] for replica in status["replicas"]] == ["a", "b"]
    assert status["jobs"][0]["next_due"] > status["at"]

    worker.kill()
    wait_for(lambda: health("worker", "a") == 1)
    redis_server.kill()
    assert health("beat", "b") == 0


def test_an_apps_own_job_is_run_on_a_worker_and_its_outcome_is_shown(site, redis_server):
    code = """
    onebeat.install(app)

    @app.task
    def bill(account):
        note("bill")
        if account == "broken":
            raise ValueError("no luck")

    @app.task(base=onebeat.WindowTask, safe_to_repeat=True)
    def tidy():
        note("tidy")

    yearly = crontab(0, 0, "*", 1, 1)
    app.conf.beat_schedule = {
        "invoices": {"task": "tasks.bill", "schedule": yearly, "args": ["acme"]},
        "bad": {"task": "tasks.bill", "schedule": yearly, "args": ["broken"]},
        "tidy": {"task": "tasks.tidy", "schedule": yearly},
    }
    """
    shop = Project(site, redis_server.url, code)

    def run(*args):
        return site.onebeat("-A", "tasks", "run", *args, check=False)

    alone = run("invoices", "--wait", "1")
    assert alone.returncode == 1 and "no worker on the queue celery" in alone.stderr
    site.worker()
    assert "invoices succeeded on worker-" in run("invoices").stdout
    assert len(shop.notes("bill")) == 1  # The first has expired.
    failed = run("bad")
    assert failed.returncode == 1 and "ValueError: no luck" in failed.stderr
    assert "succeeded" in run("tidy").stdout and "already run" in run("tidy").stdout
    assert "did you mean invoices?" in run("invoice").stderr
    site.beat()  # Without the app, the beats are asked to publish it.
    assert "succeeded" in site.onebeat("run", "tidy", "--force").stdout
    assert len(shop.notes("tidy")) == 2
