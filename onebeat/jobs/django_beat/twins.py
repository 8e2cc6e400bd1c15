"""The rows that django-celery-beat's scheduler made from `beat_schedule`.

The entry runs, and its twin does not. The twin still shows the runs, and disabling it pauses them.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import sqlalchemy as sa

from onebeat.batches import batched
from onebeat.jobs import control, entries, records
from onebeat.jobs.django_beat.rows import LastRun, Row, timetable
from onebeat.jobs.django_beat.tables import Tables
from onebeat.jobs.entries import Entry
from onebeat.jobs.schedules import Interval, Schedule, Shifted, load
from onebeat.jobs.stores import Stores

_BATCH = 500
_ROUTE = ("queue", "exchange", "routing_key")


class Twins:
    def __init__(self, app: Any, schedule: Mapping[str, Any], zone: str) -> None:
        self._zone = zone
        self._named = {
            name: entry
            for name, definition in schedule.items()
            for entry in entries.read(app, {name: definition}).values()
        }
        self._by_task: dict[str, list[Entry]] = {}
        for entry in self._named.values():
            self._by_task.setdefault(entry.task, []).append(entry)
        self._found: dict[str, tuple[int, Entry]] = {}
        """The id and the entry of each enabled twin."""
        self._written: dict[str, float] = {}
        self._enabled: dict[str, bool] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._found

    def note(self, name: str, row: Row | None, now: float) -> bool:
        """Note what has become of the row, and return whether it is an enabled twin."""
        self._found.pop(name, None)
        if row and row.enabled and (entry := self._entry_of(row, now)):
            self._found[name] = row.id, entry
        return name in self._found

    def hand_over(self, tables: Tables, stores: Stores, timeout: float) -> None:
        """Let an entry that is new to Onebeat go on from where its twin was."""
        rows = self._same_named(tables, timeout)

        def adopt(db: sa.Connection) -> None:
            for row in rows:
                entry = self._named[row.name]
                # Onebeat aligns these intervals to the clock, so catching up could repeat a run.
                since = None if isinstance(entry.schedule, Interval) else row.last_run_at
                if (since or not row.enabled) and not records.job_named(db, entry.name):
                    job = entry.new_job(since)._replace(paused=not row.enabled)
                    records.lock_or_add(db, [job])

        if rows:
            stores.ledger.write(adopt)
        self._enabled = {row.name: row.enabled for row in rows}

    def follow_switches(self, tables: Tables, stores: Stores, timeout: float) -> None:
        """Pause or resume the jobs whose twins have been disabled or enabled."""
        for row in self._same_named(tables, timeout):
            if self._enabled.get(row.name, row.enabled) != row.enabled:
                now = stores.redis.now()
                switch = partial(control.resume, now=now) if row.enabled else control.pause
                with suppress(LookupError):
                    stores.ledger.write(partial(switch, name=self._named[row.name].name))
            self._enabled[row.name] = row.enabled

    def write_back(self, tables: Tables, stores: Stores) -> None:
        for batch in batched(list(self._found.items()), _BATCH):
            names = [entry.name for _, (_, entry) in batch]
            dues = stores.ledger.read(partial(_latest_dues, names=names))
            runs = {
                name: LastRun(row_id, due)
                for name, (row_id, entry) in batch
                if (due := dues.get(entry.name, 0)) > self._written.get(name, 0)
            }
            locked = tables.write_back(runs, stores.redis.now()) if runs else ()
            self._written |= {name: run.at for name, run in runs.items() if name not in locked}

    def _same_named(self, tables: Tables, timeout: float) -> list[Row]:
        batches = batched(self._named, _BATCH)
        return [row for names in batches for row in tables.rows(names, timeout).values()]

    def _entry_of(self, row: Row, now: float) -> Entry | None:
        # Its scheduler would overwrite a row of the same name, whatever else it says.
        if row.name in self._named:
            return self._named[row.name]
        for entry in self._by_task.get(row.task, ()):
            options = entry.definition.options
            if any((getattr(row, name) or None) != options.get(name) for name in _ROUTE):
                continue
            with suppress(ValueError, OverflowError):
                given = [entry.definition.args or [], entry.definition.kwargs]
                schedule = _unshifted(timetable(row, None, self._zone, now)[0])
                is_alike = row.name == entry.name or schedule == entry.schedule
                if is_alike and entries.canonical(row.arguments()) == entries.canonical(given):
                    return entry
        return None


def _unshifted(schedule: Schedule) -> Schedule:
    return load(schedule.base) if isinstance(schedule, Shifted) else schedule


def _latest_dues(db: sa.Connection, names: list[str]) -> dict[str, float]:
    identities = records.identities(db, names)
    jobs = records.read(db, identities.values())
    return {name: jobs[job].queued_due for name, job in identities.items() if job in jobs}
