"""A beat with no leader: run it on every replica.

The way of a job in beat is `_Beat.step`: each source records what is due in the outbox, and the
outbox publishes it. `FollowUp` then publishes it again until a worker has started it.
"""

import logging
import threading
from collections.abc import Collection
from typing import Any

from celery import beat

from onebeat import runtime, threads
from onebeat.broker import Publisher
from onebeat.errors import Unavailable, exit_on_mistake
from onebeat.jobs import django_beat, entries, sightings
from onebeat.jobs.agenda import POLL
from onebeat.jobs.app_schedule import AppSchedule
from onebeat.jobs.follow_up import FollowUp
from onebeat.jobs.outbox import Outbox, Source
from onebeat.jobs.rescue import Rescuer
from onebeat.jobs.retention import Retention
from onebeat.jobs.stored_schedule import StoredSchedule
from onebeat.jobs.stores import Stores
from onebeat.jobs.task import check_tasks
from onebeat.presence import Presence

log = logging.getLogger("celery.beat")

_BATCH = 500
_LONGEST_PASS = 600.0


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
            self.schedule.update(entries.hosted(self.app) | entries.definitions(self.app))
            if self.app.conf.result_backend:  # Otherwise there are no results to clean up.
                self.install_default_entries(self.schedule)
            entries.read(self.app, self.schedule)

    def tick(self, *_: Any, **__: Any) -> float:
        # Not sooner: a handler of beat_init may add entries, and `worker -B` forks.
        self._beat = self._beat or _Beat(self, entries.read(self.app, self.schedule).values())
        # Beat's signal handler closes the scheduler and exits at once. With each pass on another
        # thread, closing can wait for it, and a deploy cuts no publish short.
        return min(threads.within(_LONGEST_PASS, self._beat.step), POLL)

    def apply_async(self, entry: Any, producer: Any = None, *_: Any, **__: Any) -> Any:
        """Each run's first message comes here through `apply_entry`, which Sentry wraps."""
        entry.send(producer)

    def close(self) -> None:
        if self._beat:
            self._beat.close()

    @property
    def info(self) -> str:
        return f"    . entries -> {len(self.schedule)}, on every replica with no leader"


class _Beat:
    def __init__(self, scheduler: Scheduler, scheduled: Collection[entries.Entry]) -> None:
        current = runtime.current()
        current.part(Presence).announce("beat")
        self._outbox = outbox = Outbox(scheduler, current.part(Stores), Publisher(current))
        rows = django_beat.sources(outbox, scheduler.schedule)
        self.sources: list[Source] = [AppSchedule(outbox, scheduled), StoredSchedule(outbox), *rows]
        self._follow_up = FollowUp(outbox, self.sources)
        self._closed = threading.Event()
        self._passing, self._following_up = threading.Lock(), threading.Lock()
        threads.repeat("follow-up", self._follow_up_on_all, POLL, self._closed)
        threads.repeat("rescue", current.part(Rescuer).rescue_stale_runs, 1, self._closed)
        threads.repeat("sightings", lambda: sightings.note_other_ledgers(current), 1, self._closed)
        current.part(Retention)

    def step(self) -> float:
        """Publish one batch from each source. Returns how long there is until the next."""
        redis = self._outbox.stores.redis
        self._outbox.app.set_current()
        with self._passing:
            if self._closed.is_set():
                return POLL
            for source in self.sources:
                try:
                    if messages := source.take_due(redis.fresh_now(), _BATCH):
                        self._outbox.publish(messages)
                except Unavailable:  # The store's breaker has reported it.
                    continue
                except Exception:
                    log.exception("A pass over %s failed; it will be made again", source.name)
            return max(min(source.next_due() for source in self.sources) - redis.now(), 0)

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            with self._passing, self._following_up:
                for source in self.sources:
                    source.close()
                self._outbox.publisher.close()

    def _follow_up_on_all(self) -> None:
        self._outbox.app.set_current()
        more = True
        while more:
            with self._following_up:
                more = not self._closed.is_set() and self._follow_up.step()
