"""A beat with no leader: run it on every replica."""

import logging
import threading
from typing import Any

from celery import beat

from onebeat import runtime, threads
from onebeat.broker import Publisher
from onebeat.errors import exit_on_mistake
from onebeat.jobs import entries, plain, rules
from onebeat.jobs.agenda import POLL, Agenda
from onebeat.jobs.stores import Stores
from onebeat.jobs.task import check_tasks
from onebeat.jobs.upkeep import Upkeep
from onebeat.jobs.waking import Waker
from onebeat.presence import Presence
from onebeat.retention import Retention

log = logging.getLogger("celery.beat")

# Also the most plain tasks that a killed beat can leave in doubt.
_BATCH = 250
_LONGEST_PASS = 600.0
_LAST_RUNS = 5.0


class Scheduler(beat.Scheduler):
    max_interval = 1

    def __init__(self, app: Any, *args: Any, **kwargs: Any) -> None:
        runtime.adopt(app)
        self._beat: _Beat | None = None
        # Also when beat builds a lazy one for its banner, so that a mistake is the first word.
        kwargs["lazy"] = False
        super().__init__(app, *args, **kwargs)

    def setup_schedule(self) -> None:
        with exit_on_mistake():
            current = runtime.current()
            current.require_stores()
            check_tasks(self.app)
            hosted = entries.hosted(self.app)
            self.schedule.update(hosted | entries.sources(self.app))
            if self.app.conf.result_backend:  # Otherwise there are no results to clean up.
                self.install_default_entries(self.schedule)
            entries.read(self.app, self.schedule)

    def tick(self, *_: Any, **__: Any) -> float:
        # Not sooner: a handler of beat_init may add entries, and `worker -B` forks.
        self._beat = self._beat or _Beat(self.app, entries.read(self.app, self.schedule))
        # Beat's signal handler closes the scheduler and exits at once. With each pass on another
        # thread, closing can wait for it, and a deploy leaves no publish in doubt.
        return min(threads.within(_LONGEST_PASS, self._beat.step), POLL)

    def close(self) -> None:
        if self._beat:
            self._beat.close()

    @property
    def info(self) -> str:
        return f"    . entries -> {len(self.schedule)}, on every replica with no leader"


class _Beat:
    def __init__(self, app: Any, scheduled: dict[str, entries.Entry]) -> None:
        current = runtime.current()
        self._app, self._stores = app, current.part(Stores)
        self._publisher = Publisher(current)
        self._waker = Waker(app, self._stores, self._publisher)
        self._agenda = Agenda(scheduled.values(), self._stores.redis.fresh_now())
        self._closed = threading.Event()
        self._passing = threading.Lock()
        threads.repeat("upkeep", Upkeep(self._stores, self._agenda).step, 1, self._closed)
        current.part(Presence).announce("beat")
        current.part(Retention)

    def step(self) -> float:
        """Enqueue one batch of what is due. Returns how long there is until the next."""
        self._app.set_current()
        with self._passing:
            return POLL if self._closed.is_set() else self._enqueue()

    def _enqueue(self) -> float:
        now = self._stores.redis.fresh_now()
        try:
            slots = self._agenda.take(now, _BATCH)
            if woken := [slot for slot in slots if slot.entry.mode != rules.PLAIN]:
                self._waker.wake(woken, now)
            if sent := [slot for slot in slots if slot.entry.mode == rules.PLAIN]:
                plain.send(self._app, self._stores, self._publisher, sent)
        except Exception:
            log.exception("A pass failed; its windows will be looked at again")
        return self._agenda.put_back(self._stores.redis.now())

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            with self._passing:
                self._waker.close(_LAST_RUNS)
                self._publisher.close()
