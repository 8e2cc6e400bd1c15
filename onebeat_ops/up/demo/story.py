"""`onebeat up --demo`. It causes the events; every figure that it prints is observed."""

import os
import shlex
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

import click

from onebeat import presence, runtime
from onebeat.jobs import report
from onebeat_ops import actions, answers
from onebeat_ops.up import defaults
from onebeat_ops.up.demo.sample import Sample
from onebeat_ops.up.demo.simulator import Simulator
from onebeat_ops.up.stack import Stack

RECONCILE, CHECK = "reconcile.run", "checks.low_credits"
FIRST_BUILDER, SECOND_BUILDER = 7, 23
PATIENCE = 60


def run_demo(replicas: int, seconds: float | None) -> None:
    home = Path(".onebeat").absolute()
    folder = home / "demo"
    with defaults.own(home, "demo.lock"), Simulator() as provider:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        sample = Sample(folder, provider)
        # The demo kills Redis and writes rows, so it must not see the user's own stores.
        for name in [name for name in os.environ if name.startswith("ONEBEAT_")]:
            del os.environ[name]
        os.environ["ONEBEAT_CONFIG"] = str(sample.settings)
        os.environ["DEMO_MAIL_OUTAGE"] = str(sample.mail_outage)
        os.environ["no_proxy"] = "*"  # A proxy cannot reach the provider on loopback.
        demo = Demo(sample)
        with demo.stack:
            demo.stack.start(replicas, seconds)
            demo.one_pass_a_window()
            demo.one_alert()
            demo.quiet_after_a_deploy()
            demo.sent_without_redis()
            demo.acknowledged(demo.a_plain_task_fails())
            demo.go_on()


class Demo:
    def __init__(self, sample: Sample) -> None:
        self.stack = Stack(show=self._note)
        self._sample = sample
        self._alerts: list[str] = []

    def one_pass_a_window(self) -> None:
        _heading("1. Every replica runs beat, and one lists the provider in each window")
        self._wait_for_runs(RECONCILE, 1)
        ticking = [p for p in presence.processes(runtime.current()) if p.role == "beat" and p.alive]
        _say(f"Ticking, with no leader: {' and '.join(beat.replica for beat in ticking)}.")
        self._sample.drift(5)
        _say(f"The provider drifts: {self._sample.stale_rows()} rows of `projects` are now wrong.")
        runs = self._wait_for_runs(RECONCILE, 3, until=lambda: not self._sample.stale_rows())
        first, last = runs[0].started_at, runs[-1].started_at + (runs[-1].duration or 0)
        listings = sum(first <= moment <= last for moment in self._sample.listed_at)
        for run in runs:
            window = time.strftime("%H:%M:%S", time.gmtime(run.window))
            _say(f"Window {window}: {run.replica} listed; rows mended: {run.figures['changed']}")
        _result(
            f"Windows: {len(runs)}. Listings that the provider served: {listings}."
            f" Rows still wrong: {self._sample.stale_rows()}."
        )

    def one_alert(self) -> None:
        _heading(f"2. Builder {FIRST_BUILDER} runs low on credits")
        self._sample.set_credits(FIRST_BUILDER, 3)
        self._wait(lambda: self._sent(FIRST_BUILDER), "the alert")
        runs = self._wait_for_runs(CHECK, 2)
        _result(f"Further checks: {_by(runs)}. Alerts in all: {self._sent(FIRST_BUILDER)}.")

    def quiet_after_a_deploy(self) -> None:
        _heading("3. A deploy replaces every replica, and the balance falls further")
        sent = len(self._alerts)
        self.stack.deploy()
        self._sample.set_credits(FIRST_BUILDER, 1)
        runs = self._wait_for_runs(CHECK, 2)
        _result(f"Checks since: {_by(runs)}. New alerts: {len(self._alerts) - sent}.")

    def sent_without_redis(self) -> None:
        _heading(f"4. Redis, which is the broker too, is killed. Builder {SECOND_BUILDER} runs low")
        listed_at = self._sample.listed_at
        with self.stack.without_redis():
            listings, start = len(listed_at), time.monotonic()
            self._sample.set_credits(SECOND_BUILDER, 2)
            self._wait(lambda: self._sent(SECOND_BUILDER), "the alert")
            _say(f"It went {time.monotonic() - start:.1f} s after Redis died.")
            self._wait(lambda: len(listed_at) > listings, "a pass without Redis")
            _say(f"Reconcile goes on. Listings without Redis: {len(listed_at) - listings}.")
        _say("Redis is now back, empty.")
        self._wait_for_runs(CHECK, 1)
        _result(
            f"Alerts in all: {self._sent(FIRST_BUILDER)} for builder {FIRST_BUILDER},"
            f" {self._sent(SECOND_BUILDER)} for builder {SECOND_BUILDER}."
        )

    def a_plain_task_fails(self) -> answers.Incident:
        _heading("5. The mail server goes down, and a plain Celery task fails")
        self._sample.mail_outage.touch()
        self._wait(lambda: any("mail server" in alert for alert in self._alerts), "the alert")
        current = runtime.current()
        [incident] = answers.search(current, answers.Search(kind="onebeat_job_failed")).rows
        [job] = [one for one in answers.status(current).jobs or () if one.name == incident.subject]
        _result(f"The job {job.name} is {job.state}: {job.error}.")
        return incident

    def acknowledged(self, incident: answers.Incident) -> None:
        _heading("6. Someone acknowledges it, with a click that comes twice")
        request, current = actions.Request("on-call", "command"), runtime.current()
        for _ in range(2):
            actions.acknowledge(request, incident.incident_id)
        self._wait(lambda: any("on-call" in alert for alert in self._alerts), "the channel's news")
        after = answers.incident(current, incident.incident_id) or incident
        _result(f"Taken by: {after.acked_by}. Actions recorded: {len(answers.activity(current))}.")

    def go_on(self) -> None:
        _heading("That is the story. The provider goes on drifting until Ctrl-C")
        _say("Open the console or Flower, or try this in another terminal:")
        _say(f"  export ONEBEAT_CONFIG={shlex.quote(str(self._sample.settings))}")
        _say(f"  {shlex.quote(sys.argv[0])} why low_credits --subject {FIRST_BUILDER}")
        while True:
            self.stack.watch(seconds=5)
            self._sample.drift(1)

    def _note(self, process: str, line: str) -> None:
        """Show what the console channel prints. The rest stays in the logs."""
        if alert := line.partition(" ALERT ")[2]:
            self._alerts.append(alert)
            click.secho(f"   ALERT from {process}: {alert}", fg="yellow")

    def _sent(self, builder: int) -> int:
        return sum(f"builder{builder}@" in alert for alert in self._alerts)

    def _wait_for_runs(
        self, job: str, count: int, until: Callable[[], bool] = lambda: True
    ) -> list[report.RunStatus]:
        """The next runs that succeed, at least `count` of them, oldest first."""
        since, ledger = time.time(), runtime.current().ledger

        def finished() -> list[report.RunStatus]:
            runs = reversed(ledger.read(lambda db: report.runs(db, job)))
            return [run for run in runs if run.started_at > since and run.outcome == "succeeded"]

        self._wait(lambda: len(finished()) >= count and until(), f"a run of {job}")
        return finished()

    def _wait(self, condition: Callable[[], object], what: str) -> None:
        if not self.stack.watch(until=condition, seconds=PATIENCE):
            logs = self.stack.folder / "logs"
            raise click.ClickException(f"{what} did not come in {PATIENCE} s; see {logs}")


def _by(runs: list[report.RunStatus]) -> str:
    return f"{len(runs)}, on {' and '.join(sorted({run.replica for run in runs}))}"


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _say(text: str) -> None:
    click.echo(f"   {text}")


def _result(text: str) -> None:
    click.secho(f"   => {text}", fg="green")
