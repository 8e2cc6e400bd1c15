"""What a beat tells the ledger and learns from it, on a thread, so that no tick waits for it."""

import math
from functools import partial

from onebeat.batches import batched
from onebeat.jobs import records, report, rules, succession
from onebeat.jobs.agenda import SHORTEST_GRACE, Agenda
from onebeat.jobs.stores import Stores

_BATCH = 500


class Upkeep:
    def __init__(self, stores: Stores, agenda: Agenda) -> None:
        self._stores, self._ledger, self._agenda = stores, stores.ledger, agenda
        self._vouched_at: float | None = None
        self._flagged_at = -math.inf

    def step(self) -> None:
        now = self._stores.redis.now()
        self._agenda.paused = self._ledger.read(records.paused)
        self._stores.note_paused(self._agenda.paused)
        if self._vouched_at is None:
            self._register(now)
            self._vouched_at = now
        elif abs(now - self._vouched_at) > report.UNSCHEDULED_AFTER / 3:
            self._vouch(now)
            self._vouched_at = now
        if abs(now - self._flagged_at) > report.OVERDUE_FOR / 9:
            self._flag_overdue(now)
            self._flagged_at = now

    def _register(self, now: float) -> None:
        facts = {slot.entry.job: slot.entry.facts for slot in self._agenda.slots}
        if unsafe := [each for each in facts.values() if each.mode == rules.UNSAFE]:
            linked = succession.linked(unsafe, self._ledger.read(records.unsafe))
            facts |= {each.name: each for each in linked}
        for slots in batched([slot for slot in self._agenda.slots if slot.since is None], _BATCH):
            entries = [facts[s.entry.job]._replace(since=self._agenda.started_at) for s in slots]
            known = self._ledger.write(partial(records.register, entries=entries, now=now))
            for slot in slots:
                slot.since = known[slot.entry.job].since

    def _vouch(self, now: float) -> None:
        for slots in batched(self._agenda.slots, _BATCH):
            entries = [slot.entry.facts._replace(since=slot.since) for slot in slots]
            self._ledger.write(partial(records.vouch, entries=entries, now=now))

    def _flag_overdue(self, now: float) -> None:
        waiting = [slot for slot in self._agenda.slots if slot.waiting_since]
        for slots in batched([slot for slot in waiting if slot.is_overdue(now)], _BATCH):
            dues = {slot.entry.job: slot.due for slot in slots}
            quiet_since = now - SHORTEST_GRACE
            self._ledger.write(
                partial(records.flag_overdue, dues=dues, quiet_since=quiet_since, now=now)
            )
