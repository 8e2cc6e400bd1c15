"""Turns trouble with jobs and replicas into alerts, and pings the heartbeat while there is none."""

import logging
import math
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from alerts.admission import admit
from alerts.alert import Alert, key_of, usually
from alerts.resolution import firing_keys, resolve_keys
from onebeat import http, presence, runtime
from onebeat.errors import Unavailable
from onebeat.jobs import rules, troubles
from onebeat.jobs.rules import Facts
from onebeat.jobs.stores import Stores

log = logging.getLogger(__name__)

NO_WORKER, SPLIT_LEDGER = "onebeat_no_worker", "onebeat_split_ledger"
JOB_TROUBLES = {
    rules.FAILED: ("onebeat_job_failed", "Job {job} failed{times}"),
    rules.CRASHED: ("onebeat_job_crashed", "Job {job} crashed"),
    rules.TIMED_OUT: ("onebeat_job_timed_out", "Job {job} ran past its time limit"),
    rules.IN_DOUBT: ("onebeat_job_in_doubt", "Job {job} may not have been enqueued"),
    troubles.OVERDUE: ("onebeat_job_overdue", "Job {job} is overdue"),
    troubles.STUCK: ("onebeat_job_stuck", "Job {job} is still running, long after its window"),
}

# How long a sight must last before it is believed. Signs of life lapse in a deploy or a wipe.
_BELIEVE_BAD_AFTER = 15.0
_BELIEVE_GOOD_AFTER = 3.0
# After the ledger's return, live runs need a moment to renew their leases or record their ends.
_LEDGER_SETTLES = 5.0
# Workers that are back need a moment too, to start what fell overdue without them.
_WORKERS_CATCH_UP = 10.0
_BETWEEN_PINGS = 30.0
_PING_TIMEOUT = 5.0


def watch() -> None:
    """One look. Every beat takes one every few seconds, and all come to the same alerts."""
    runtime.current().part(Watchdog).look()


class Watchdog:
    def __init__(self, current: runtime.Runtime) -> None:
        self._runtime, self._stores = current, current.part(Stores)
        self._seen_since: dict[str, tuple[bool, float]] = {}
        self._ledger_since = math.inf
        self._pinged_at = -math.inf

    def look(self) -> None:
        replicas_well = self._watch_replicas()
        try:
            jobs_well = self._watch_jobs()
        except Unavailable:
            self._ledger_since = math.inf
            raise
        if replicas_well and jobs_well and self._stores.redis.up:
            self._ping()

    def _watch_jobs(self) -> bool:
        stores = self._stores
        if time.monotonic() - self._ledger_since > _LEDGER_SETTLES:
            troubles.bury_the_dead(stores)
        # Read before the facts, so that we never undo what a watchdog with newer facts did.
        firing = [key for kind, _ in JOB_TROUBLES.values() for key in firing_keys(kind)]
        now = stores.redis.fresh_now()
        found = stores.ledger.read(lambda db: troubles.find(db, now))
        self._ledger_since = min(self._ledger_since, time.monotonic())
        # A check that fails raises an alert of its own.
        checks = {f"checks.{name}" for name in self._runtime.settings.checks}
        found = [(t, f) for t, f in found if not (t == rules.FAILED and f.name in checks)]
        # With no worker every job is overdue, and one alert has said why.
        explained = JOB_TROUBLES[troubles.OVERDUE][0] if self._workers_lately_gone() else None
        self._settle(firing, [_job_alert(trouble, facts) for trouble, facts in found], explained)
        return not found

    def _watch_replicas(self) -> bool:
        try:
            alive = [each for each in presence.processes(self._runtime) if each.alive]
        except Unavailable:
            self._seen_since.clear()
            return False
        ledgers = sorted({(each.ledger, each.replica) for each in alive if each.ledger})
        no_worker = not any(each.role == "worker" for each in alive)
        split = len({ledger for ledger, _ in ledgers}) > 1
        self._weigh(
            no_worker,
            Alert(
                NO_WORKER,
                "workers",
                "No worker is taking work",
                "Beat delivers alerts meanwhile, but no job runs. Start a worker, or read its log.",
            ),
        )
        self._weigh(
            split,
            Alert(
                SPLIT_LEDGER,
                "ledger",
                "Replicas are using different ledgers",
                "Give them all one database_url; across machines that is PostgreSQL.\n"
                + "\n".join(f"{replica}: ledger {ledger[:8]}" for ledger, replica in ledgers),
            ),
        )
        return not (no_worker or split)

    def _weigh(self, bad: bool, alert: Alert) -> None:
        """Raise or resolve `alert` once things have looked the same for long enough."""
        was, since = self._seen_since.get(alert.kind, (None, 0.0))
        if was != bad:
            self._seen_since[alert.kind] = bad, time.monotonic()
        elif time.monotonic() - since > (_BELIEVE_BAD_AFTER if bad else _BELIEVE_GOOD_AFTER):
            try:
                firing = firing_keys(alert.kind)
            except Unavailable:  # Redis alone keeps it to one alert.
                firing = []
            self._settle(firing, [alert] if bad else [])

    def _workers_lately_gone(self) -> bool:
        gone, since = self._seen_since.get(NO_WORKER, (False, -math.inf))
        return gone or time.monotonic() - since < _WORKERS_CATCH_UP

    def _settle(
        self, firing: Sequence[str], alerts: Sequence[Alert], hush: str | None = None
    ) -> None:
        """Raise those of `alerts` that are not firing yet, and resolve all else that is."""
        if not self._runtime.settings.channels:  # Only the heartbeat can tell anyone.
            return
        wanted = {key_of(alert.kind, alert.subject): alert for alert in alerts}
        new = [
            usually(alert, self._runtime.settings, severity="P1")
            for alert in map(wanted.__getitem__, sorted(wanted.keys() - firing))
            if alert.kind != hush
        ]
        if new:
            admit(new, standing=True)
        resolve_keys(key for key in firing if key not in wanted)

    def _ping(self) -> None:
        url = self._runtime.settings.heartbeat_url
        if url and time.monotonic() - self._pinged_at > _BETWEEN_PINGS:
            self._pinged_at = time.monotonic()
            try:
                status = http.request("GET", url, timeout=_PING_TIMEOUT).status
            except http.HttpError as error:
                log.warning("heartbeat_url was not reached: %s", error)
            else:
                if status >= 300:
                    log.warning("heartbeat_url answered %d", status)


def _job_alert(trouble: str, facts: Facts) -> Alert:
    kind, title = JOB_TROUBLES[trouble]
    times = f" {facts.failures} times in a row" if facts.failures > 1 else ""
    if trouble == troubles.OVERDUE:
        body = "No worker has started it. Check its queue, the workers, Redis and the broker."
    elif trouble == troubles.STUCK:
        body = f"It started at {_spell(facts.started_at)}, and no later window can until it ends."
    else:
        sequel = "will be tried again" if facts.mode == rules.SAFE else "will not be repeated"
        body = f"{facts.error}\nThe window {sequel}. `onebeat history --jobs` shows the job's runs."
    labels = {"job": facts.name, "task": facts.task}
    return Alert(kind, facts.name, title.format(job=facts.name, times=times), body, labels=labels)


def _spell(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M:%S} UTC"
