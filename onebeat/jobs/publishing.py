"""Publishing a batch of runs, and knowing afterwards what became of each."""

import json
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
from onebeat.jobs.arguments import describe_without
from onebeat.jobs.entries import Entry
from onebeat.jobs.model import (
    BARE,
    FAILED,
    HEADER,
    IN_DOUBT,
    PLAIN,
    SENT,
    SKIPPED,
    WRAPPED,
    WRAPPER,
    Pending,
    Ticket,
)
from onebeat.redis_client import DEADLINE

log = logging.getLogger("celery.beat")

WAKE_UP_HEADER = "onebeat"
"""The job, its schedule and the due time, as a WindowTask of version 0.1 reads them."""

REFUSED = "refused"
_TIME_PER_MESSAGE = 0.02


class Message(NamedTuple):
    entry: Entry
    run: Pending


class PublishResult(NamedTuple):
    outcome: str
    """SENT; FAILED if no message could be made; SKIPPED if the task's own `apply_async` made
    none; IN_DOUBT; or REFUSED if none left this process."""
    error: str | None = None
    headers: str | None = None
    """JSON: the headers that integrations added."""


def ticket_of(message: Message, ledger: str) -> Ticket:
    entry, run = message
    resent = None if run.form == BARE else run.retries
    return Ticket(
        *(run.job, entry.task, entry.schedule.text, run.mode, run.due, run.start, run.id, ledger),
        resent_at_retry=resent,
        manual=bool(run.manual),
        force=bool(run.force),
    )


def arguments_of(entry: Entry) -> tuple[list[Any], dict[str, Any]]:
    def value(given: Any) -> Any:
        return given.delay() if isinstance(given, BeatLazyFunc) else given

    args, kwargs = entry.definition.args or (), entry.definition.kwargs
    return [value(each) for each in args], {key: value(each) for key, each in kwargs.items()}


def publish(
    scheduler: Any, publisher: Publisher, messages: Sequence[Message], ledger: str, now: float
) -> list[PublishResult]:
    """`scheduler` has an `app`, and an `apply_entry` that ends in the entry's `send`."""
    batch = _Batch(scheduler, [Outgoing(scheduler.app, each, ledger, now) for each in messages])
    try:
        publisher.publish(batch.send, DEADLINE + _TIME_PER_MESSAGE * len(messages))
    except Unavailable as error:
        return batch.abandon(str(error))
    return [each.result for each in batch.outgoing]


class _EntryName(str):
    """An unnamed entry is named after its call. Monitors need that name, and logs must not."""

    shown = ""

    def __str__(self) -> str:
        return self.shown


class Outgoing:
    """One message, shaped like the ScheduleEntry to which integrations add their headers."""

    def __init__(self, app: Any, message: Message, ledger: str, now: float) -> None:
        self._app, self._message, self._ledger, self._now = app, message, ledger, now
        entry = message.entry
        self.name = _EntryName(entry.definition.name)
        self.name.shown = entry.label or entry.name
        self.task, self.schedule = entry.task, entry.definition.schedule
        self._given = entry.definition.options.get("headers") or {}
        self.options = {**entry.definition.options, "headers": dict(self._given)}
        self.is_first = message.run.headers is None and not message.run.manual
        self.is_wrapped = message.run.form == WRAPPED
        self.result = PublishResult(REFUSED)
        self.error: Exception | None = None
        try:
            self.args, self.kwargs = arguments_of(entry)
        except Exception as error:
            self.fail(error)

    def send(self, producer: Any) -> None:
        """Leaves an error in `error`: Celery's `apply_entry` would log it, arguments and all."""
        try:
            task, options = self._app.tasks.get(self.task), self._options(producer)
            if task:
                task.apply_async(self.args, self.kwargs, **options)
            else:
                self._app.send_task(self.task, self.args, self.kwargs, **options)
        except Exception as error:
            self.error = error

    def fail(self, error: Exception) -> None:
        definition = self._message.entry.definition
        words = describe_without(error, (definition.args, definition.kwargs))
        log.error("Cannot publish %s: %s", self._message.entry.name, words)
        self.result = PublishResult(FAILED, words)

    def _options(self, producer: Any) -> dict[str, Any]:
        (entry, run), task = self._message, self._app.tasks.get(self.task)
        headers = {"periodic_task_name": self.name.shown, **self._with_added_headers()}
        headers["celery_beat_task"] = True
        # The worker is told whether to store the result. Celery's publisher is told not to, or
        # it would subscribe to each result, on a connection with no deadline.
        headers["ignore_result"] = self.options.get("ignore_result", task and task.ignore_result)
        if run.queue or run.mode != PLAIN:
            headers[HEADER] = ticket_of(self._message, self._ledger).dumps()
        if run.mode != PLAIN:
            headers[WAKE_UP_HEADER] = {
                "job": run.job,
                "schedule": entry.schedule.text,
                "due": run.due,
            }
        ours = {"headers": headers, "ignore_result": True, "retry": False, "producer": producer}
        if run.retries:
            ours["retries"] = run.retries
        if run.expires_at:
            ours["expires"] = max(run.expires_at - self._now, 0)
        return {"task_id": run.id, **self.options, **ours}

    def _with_added_headers(self) -> dict[str, Any]:
        """A copy carries what was added to the first message, so that it closes that check-in."""
        headers: dict[str, Any] = self.options["headers"]
        name = self._message.entry.definition.name
        if saved := self._message.run.headers:
            return headers | {k: name if v is None else v for k, v in json.loads(saved).items()}
        headers = {k: name if v is self.name else v for k, v in headers.items()}
        # The entry's name may hold arguments, so it is saved as null.
        added = {k: None if v is name else v for k, v in headers.items() if k not in self._given}
        self.result = self.result._replace(headers=json.dumps(added, default=str))
        return headers


class _Batch:
    """`send` runs on another thread, which may outlive the wait for it."""

    def __init__(self, scheduler: Any, outgoing: list[Outgoing]) -> None:
        self.outgoing, self._scheduler = outgoing, scheduler
        self._lock = threading.Lock()
        self._abandoned = False
        self._current: Outgoing | None = None

    def send(self, producer: Any) -> None:
        self._scheduler.app.set_current()
        _prove_alive(producer.channel)
        # kombu copies a queue for each message, just to find that it has declared it already.
        producer.maybe_declare = cache(partial(Producer.maybe_declare, producer))
        producer.publish = partial(self._publish, producer)
        connection = producer.connection
        broken = (KombuError, *connection.connection_errors, *connection.channel_errors)
        batches = getattr(producer, "supports_batch_publish", False)  # Since kombu 5.7.
        with producer.batch() if batches else nullcontext():
            for each in self.outgoing:
                if self._abandoned or each.result.outcome == FAILED:
                    continue
                self._current = each
                if each.is_first:
                    self._scheduler.apply_entry(each, producer=producer)
                else:
                    log.info("Scheduler: Sending task %s (%s) again", each.name, each.task)
                    each.send(producer)
                error = each.error
                if isinstance(error, broken) and not isinstance(error, SerializationError):
                    raise error
                if error:
                    each.fail(error)
                elif each.result.outcome == REFUSED:
                    each.result = PublishResult(SKIPPED, "the task's apply_async sent no message")
                elif not batches:
                    each.result = each.result._replace(outcome=SENT)
        for each in self.outgoing:
            if each.result.outcome == IN_DOUBT:
                each.result = each.result._replace(outcome=SENT)

    def abandon(self, cause: str) -> list[PublishResult]:
        with self._lock:
            self._abandoned = True
            results = [each.result for each in self.outgoing]
        return [r._replace(error=cause) if r.outcome == IN_DOUBT else r for r in results]

    def _publish(self, producer: Any, body: Any, **options: Any) -> Any:
        """Wraps the message last, so that routers, signals and tracers have seen the real task."""
        assert self._current
        with self._lock:
            if self._abandoned:
                raise KombuError("the wait for the broker has ended")
            self._current.result = self._current.result._replace(outcome=IN_DOUBT)
        headers = options.get("headers") or {}
        if self._current.is_wrapped and HEADER in headers:
            options["headers"] = headers | {"task": WRAPPER}
        return Producer.publish(producer, body, **options)


def _prove_alive(channel: Any) -> None:
    """One round trip, so that a broker that died earlier refuses and leaves nothing in doubt."""
    if hasattr(channel, "conn_or_acquire"):
        channel.client.ping()
    else:
        channel.basic_qos(0, 0, False)
