"""Turns trouble with jobs and replicas into alerts, and pings the heartbeat while there is none."""

import logging
import math
import time
from collections.abc import Sequence

from alerts import job_troubles, reports
from alerts.alert import Alert, usually
from alerts.outages import Outages
from alerts.pipeline import admit, firing_keys, resolve_keys
from onebeat import http, presence, runtime
from onebeat.errors import Unavailable

log = logging.getLogger(__name__)

NO_WORKER, SPLIT_LEDGER = "onebeat_no_worker", "onebeat_split_ledger"

# How long a sight must last before it is believed. Signs of life lapse in a deploy or a wipe.
_BELIEVE_BAD_AFTER = 15.0
_BELIEVE_GOOD_AFTER = 3.0
# What fell overdue without workers or ledger needs a moment too, to start once they are back.
_JOBS_CATCH_UP = 10.0
_BETWEEN_PINGS = 30.0
_PING_TIMEOUT = 5.0


def watch() -> None:
    """One look. Every beat takes one every few seconds, and all come to the same alerts."""
    runtime.current().part(Watchdog).look()


class Watchdog:
    def __init__(self, current: runtime.Runtime) -> None:
        self._runtime = current
        self._seen_since: dict[str, tuple[bool, float]] = {}
        self._pinged_at = -math.inf
        self._outages = Outages(current)

    def look(self) -> None:
        self._outages.watch_stores()
        replicas_well = self._watch_replicas()
        jobs_well = self._watch_jobs()
        self._settle(*self._outages.silent_sources())
        if (
            replicas_well
            and jobs_well
            and self._runtime.redis.up
            and not firing_keys(reports.STALLED)
        ):
            self._ping()

    def _watch_jobs(self) -> bool:
        # Read before the facts, so that we never undo what a watchdog with newer facts did.
        firing = [key for kind in job_troubles.KINDS.values() for key in firing_keys(kind)]
        found = job_troubles.find(self._runtime)
        held_up = self._jobs_lately_held_up()
        self._settle(*job_troubles.review(self._runtime, found, set(firing), held_up))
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
            self._settle([alert] if bad and not firing else [], over=[] if bad else firing)

    def _jobs_lately_held_up(self) -> bool:
        no_worker, since = self._seen_since.get(NO_WORKER, (False, -math.inf))
        well_for = min(time.monotonic() - since, self._outages.both_up_for)
        return no_worker or well_for < _JOBS_CATCH_UP

    def _settle(self, new: Sequence[Alert], over: Sequence[str]) -> None:
        settings = self._runtime.settings
        if settings.channels:  # Otherwise only the heartbeat can tell anyone.
            admit([usually(alert, settings, severity="P1") for alert in new], standing=True)
            resolve_keys(over)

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
