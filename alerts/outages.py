"""Onebeat's reports of its own blindness: a store that is down, or a source that is silent."""

import contextlib
import shlex
import time

from alerts import pipeline
from alerts.alert import Alert, key_of, usually
from alerts.checks.blindness import blind_jobs
from alerts.store import heartbeats, incidents
from onebeat import app_database
from onebeat.durations import spell
from onebeat.errors import SettingsError, Unavailable
from onebeat.ledger.schema import Row
from onebeat.runtime import Runtime

STORE_DOWN, SOURCE_SILENT = "onebeat_store_down", "onebeat_source_silent"
DOWN_AFTER = 30.0
_UNREPEATED_FOR = 6.0  # A replica that is cut off by itself goes on repeating the alert.
_LONGEST_GRACE = 300.0
_MEANWHILE = {
    "Redis": "Alerts and jobs that are safe to repeat go on. Other jobs wait.",
    "ledger": "Alerts go through a fallback store, with no silences, groups or reminders. "
    "Jobs that are not safe to repeat wait.",
}


class Outages:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._since = dict.fromkeys(_MEANWHILE, (True, time.monotonic()))
        self._alerts: dict[str, Alert] = {}

    @property
    def both_up_for(self) -> float:
        """Since this process started, or since the last outage."""
        return min(time.monotonic() - since if up else 0 for up, since in self._since.values())

    def watch_stores(self) -> None:
        """Whichever store still answers keeps this to one alert for all replicas."""
        runtime, now = self._runtime, time.monotonic()
        probes = {"Redis": runtime.redis.sync_clock, "ledger": runtime.ledger.identity}
        for store, probe in probes.items():
            try:
                probe()
                fault = None
            except Unavailable as error:
                fault = str(error)
            if self._since[store][0] != (fault is None):
                self._since[store] = fault is None, now
                self._alerts.pop(store, None)
            if fault and now - self._since[store][1] >= DOWN_AFTER and runtime.settings.channels:
                self._alerts[store] = self._alerts.get(store) or self._down(store, fault)
                pipeline.admit([self._alerts[store]], standing=True)
        if runtime.settings.channels:
            with contextlib.suppress(Unavailable):
                self._resolve_mended()

    def silent_sources(self) -> tuple[list[Alert], list[str]]:
        """The alerts to raise, and the keys to resolve. May raise `Unavailable`."""
        firing, now = pipeline.firing_keys(SOURCE_SILENT), self._runtime.redis.now()
        expired = self._runtime.ledger.read(lambda db: heartbeats.expired(db, now))
        silent = {key_of(SOURCE_SILENT, _name(row)): row for row in expired}
        new = [
            _silent(row, now)
            for key, row in silent.items()
            # A source could not be heard while Onebeat was away, so it gets another chance.
            if key not in firing
            and self.both_up_for > min(row.expires_at - row.seen_at, _LONGEST_GRACE)
        ]
        return new, [key for key in firing if key not in silent]

    def _resolve_mended(self) -> None:
        keys = [key_of(STORE_DOWN, store) for store, (up, _) in self._since.items() if up]
        latest = self._runtime.ledger.read(lambda db: incidents.latest(db, keys, lock=False))
        before = self._runtime.redis.now() - _UNREPEATED_FOR
        pipeline.resolve_keys(k for k, i in latest.items() if not i.ending and i.seen_at < before)

    def _down(self, store: str, fault: str) -> Alert:
        settings, lines = self._runtime.settings, [fault, _MEANWHILE[store]]
        title = "Redis is down" if store == "Redis" else "Onebeat's ledger is down"
        if store == "ledger" and (jobs := blind_jobs(settings)) and not self._has_app_database():
            title = "The app's database and Onebeat's ledger are down"
            lines.append(f"These cannot run: {', '.join(jobs)}.")
        return usually(Alert(STORE_DOWN, store, title, "\n".join(lines)), settings, "P1", "24h")

    def _has_app_database(self) -> bool:
        try:
            with app_database.reading(self._runtime.settings.app_database_url, timeout=5):
                return True
        except (SettingsError, Unavailable):
            return False


def _name(heartbeat: Row) -> str:
    return f"{heartbeat.kind} {heartbeat.subject}".strip()


def _silent(heartbeat: Row, now: float) -> Alert:
    subject = f" --subject {shlex.quote(heartbeat.subject)}" if heartbeat.subject else ""
    body = (
        "Whatever sends it may be down, and then its other alerts are missing too. If it is gone "
        f"for good, run `onebeat resolve {shlex.quote(heartbeat.kind)}{subject}`."
    )
    title = f"{_name(heartbeat)} has not been heard for {spell(now - heartbeat.seen_at)}"
    return Alert(SOURCE_SILENT, _name(heartbeat), title, body)
