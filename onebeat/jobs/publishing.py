"""Publishing a batch of entries, and knowing afterwards what became of each."""

import logging
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import Any, NamedTuple

from celery.beat import BeatLazyFunc
from kombu import Producer
from kombu.exceptions import KombuError, SerializationError

from onebeat.broker import Publisher
from onebeat.errors import Unavailable
from onebeat.jobs import rules
from onebeat.jobs.arguments import describe_without
from onebeat.jobs.entries import Entry
from onebeat.jobs.task import HEADER
from onebeat.redis_client import DEADLINE

log = logging.getLogger("celery.beat")

REFUSED = "refused"
_TIME_PER_MESSAGE = 0.02


class Fate(NamedTuple):
    outcome: str
    """SENT; FAILED if no message could be made; IN_DOUBT; or REFUSED if none left here."""
    error: str | None = None


class Call(NamedTuple):
    args: list[Any]
    kwargs: dict[str, Any]
    headers: dict[str, Any]


def call_of(entry: Entry, due: float) -> Call:
    def value(given: Any) -> Any:
        return given.delay() if isinstance(given, BeatLazyFunc) else given

    source = entry.source
    headers = {**(source.options.get("headers") or {}), "celery_beat_task": True}
    if entry.mode != rules.PLAIN:
        headers[HEADER] = {"job": entry.job, "schedule": entry.schedule.text, "due": due}
    args = [value(each) for each in source.args or ()]
    return Call(args, {key: value(each) for key, each in source.kwargs.items()}, headers)


def publish(app: Any, publisher: Publisher, windows: Sequence[tuple[Entry, float]]) -> list[Fate]:
    batch = _Batch(app, windows)
    try:
        publisher.publish(batch.send, DEADLINE + _TIME_PER_MESSAGE * len(windows))
    except Unavailable as error:
        return batch.abandon(str(error))
    return batch.fates


class _Batch:
    """`send` runs on another thread, which may outlive the wait for it."""

    def __init__(self, app: Any, windows: Sequence[tuple[Entry, float]]) -> None:
        self.fates = [Fate(REFUSED)] * len(windows)
        self._app = app
        self._entries = [entry for entry, _ in windows]
        self._calls: dict[int, Call] = {}
        self._lock = threading.Lock()
        self._abandoned = False
        for i, (entry, due) in enumerate(windows):
            try:
                self._calls[i] = call_of(entry, due)
            except Exception as error:
                self._fail(i, error)

    def send(self, producer: Any) -> None:
        _prove_alive(producer.channel)
        # kombu copies a queue for each message, just to find that it has declared it already.
        producer.maybe_declare = cache(partial(Producer.maybe_declare, producer))
        connection = producer.connection
        broken = (KombuError, *connection.connection_errors, *connection.channel_errors)
        batches = getattr(producer, "supports_batch_publish", False)  # Since kombu 5.7.
        with producer.batch() if batches else nullcontext():
            for i, call in self._calls.items():
                with self._lock:
                    if self._abandoned:
                        return
                    self.fates[i] = Fate(rules.IN_DOUBT)
                try:
                    self._apply(self._entries[i], call, producer)
                except Exception as error:
                    if isinstance(error, broken) and not isinstance(error, SerializationError):
                        raise
                    self._fail(i, error)
                else:
                    if not batches:
                        self.fates[i] = Fate(rules.SENT)
        self.fates = [Fate(rules.SENT) if f.outcome == rules.IN_DOUBT else f for f in self.fates]

    def abandon(self, cause: str) -> list[Fate]:
        with self._lock:
            self._abandoned = True
            return [
                f._replace(error=cause) if f.outcome == rules.IN_DOUBT else f for f in self.fates
            ]

    def _apply(self, entry: Entry, call: Call, producer: Any) -> None:
        task, given = self._app.tasks.get(entry.task), entry.source.options
        # The worker is told the truth. The publisher is not, or it would subscribe to each
        # result, on a connection with no deadline.
        call.headers["ignore_result"] = given.get("ignore_result", task and task.ignore_result)
        ours = {
            "headers": call.headers,
            "ignore_result": True,
            "retry": False,
            "producer": producer,
        }
        log.info("Scheduler: Sending due task %s (%s)", entry.label or entry.job, entry.task)
        if task:
            task.apply_async(call.args, call.kwargs, **given | ours)
        else:
            self._app.send_task(entry.task, call.args, call.kwargs, **given | ours)

    def _fail(self, i: int, error: Exception) -> None:
        entry = self._entries[i]
        words = describe_without(error, (entry.source.args, entry.source.kwargs))
        log.error("Cannot publish %s: %s", entry.job, words)
        self.fates[i] = Fate(rules.FAILED, words)


def _prove_alive(channel: Any) -> None:
    """One round trip, so that a broker that died earlier refuses and leaves nothing in doubt."""
    if hasattr(channel, "conn_or_acquire"):
        channel.client.ping()
    else:
        channel.basic_qos(0, 0, False)
