"""What makes a Celery worker claim scheduled runs and report how they end.

Two things are added to the worker's consumer. A strategy unwraps the messages that beat may
publish more than once. And each message with a ticket goes to the pool inside `_trace_once`, so
that a copy is turned away before any signal, result or callback can come of it.
"""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import bootsteps, signals
from celery.exceptions import Ignore, Reject, TimeLimitExceeded, WorkerLostError

from onebeat import runtime, threads
from onebeat.errors import describe
from onebeat.jobs import endings, rules, sightings, time_limit, transitions
from onebeat.jobs.model import (
    CRASHED,
    EXPIRED,
    HEADER,
    PLAIN,
    REVOKED,
    SUCCEEDED,
    TIMED_OUT,
    WRAPPER,
    Ending,
    Skip,
    Start,
    Ticket,
)
from onebeat.jobs.reconnection import keep_reconnecting
from onebeat.jobs.running import Attempt, new_token, run_once
from onebeat.jobs.stores import Stores

log = logging.getLogger(__name__)


def prepare_workers(app: Any) -> None:
    """Make the workers of `app` claim scheduled runs, and outlast an outage of the broker."""
    keep_reconnecting(app)
    app.steps["consumer"].add(_Claiming)


class _Claiming(bootsteps.StartStopStep):
    requires = ("celery.worker.consumer.tasks:Tasks",)

    def __init__(self, consumer: Any, **_: Any) -> None:
        runtime.adopt(consumer.app)
        self._stopped = threading.Event()
        consumer.strategies[WRAPPER] = partial(_unwrap, consumer.strategies)
        consumer.pool.apply_async = partial(_submit, consumer.app, consumer.pool.apply_async)
        signals.task_revoked.connect(_on_revoked)

    def start(self, consumer: Any) -> None:
        def announce() -> None:
            queues = [queue.name for queue in consumer.task_consumer.queues]
            sightings.note_worker(runtime.current(), queues)
            sightings.note_other_ledgers(runtime.current())

        self._stopped = threading.Event()
        threads.repeat("sightings", announce, sightings.EVERY, self._stopped)

    def stop(self, consumer: Any) -> None:
        self._stopped.set()

    shutdown = stop


def _unwrap(strategies: dict[str, Any], message: Any, body: Any, ack: Any, *rest: Any) -> None:
    ticket = Ticket.loads(message.headers[HEADER])
    if ticket.task not in strategies:  # As in a deploy that renames it. Beat will publish again.
        note = f"a worker took its message and has no task named {ticket.task}"
        log.warning("%s: %s", ticket.job, note)
        _stores().record_later(lambda db: transitions.hand_back(db, ticket, 0, note))
        ack(log, ())
        return
    message.headers["task"] = ticket.task
    try:
        strategies[ticket.task](message, body, ack, *rest)
    finally:  # The request has its own copy, and a message that is put back must stay wrapped.
        message.headers["task"] = WRAPPER


def _submit(app: Any, apply_async: Any, target: Any, args: Any = (), **options: Any) -> Any:
    """Stands in for the pool's `apply_async`, in the worker's main process."""
    request = args[2] if args and len(args) > 2 else None
    if not isinstance(request, dict) or HEADER not in request:
        return apply_async(target, args=args, **options)
    task, ticket = app.tasks[args[0]], Ticket.loads(request[HEADER])
    if ticket.task != task.name:  # Another task has passed its headers on.
        return apply_async(target, args=args, **options)
    start = Start(
        ticket,
        new_token(),
        retries=request.get("retries") or 0,
        acks_late=bool(task.acks_late),
        redelivered=bool(request["delivery_info"].get("redelivered")),
        worker=request["hostname"],
    )
    on_timeout, on_error = options["timeout_callback"], options["error_callback"]

    def timed_out(soft: bool, timeout: float) -> None:
        if not soft:
            acked = getattr(task, "acks_on_timeout", task.acks_on_failure_or_timeout)
            _abort(start, Ending(TIMED_OUT, time_limit.past(timeout), again=not acked))
        on_timeout(soft, timeout)

    def lost(failure: Any, *more: Any, **named: Any) -> None:
        error = _exception_in(failure)
        if not isinstance(error, TimeLimitExceeded):
            # Celery gives up a message whose pool process died, unless it is told to requeue it.
            again = not isinstance(error, WorkerLostError) or bool(task.reject_on_worker_lost)
            _abort(start, Ending(CRASHED, describe(error), again=again))
        on_error(failure, *more, **named)

    options |= {"timeout_callback": timed_out, "error_callback": lost}
    return apply_async(_trace_once, args=(target, start, *args), **options)


def _trace_once(trace: Callable[..., Any], start: Start, *args: Any) -> Any:
    """Runs in the pool. `trace` is Celery's way of running a task, and gives its outcome."""
    request = args[2]

    def work(attempt: Attempt) -> Any:
        # Sentry nests a copy of the headers, and Celery then gives that one to a retry.
        for headers in (request, request.get("headers") or {}):
            headers[HEADER] = attempt.ticket_for_retries().dumps()
        failed, failure, _ = answer = trace(*args)
        if not failed:
            attempt.end(Ending(SUCCEEDED))
        else:
            arguments, now = (request["args"], request["kwargs"]), _stores().redis.now()
            attempt.end(endings.of_error(_exception_in(failure), arguments, now, failure.traceback))
        return answer

    answer = run_once(start, work)
    if not isinstance(answer, Skip):
        return answer
    log.info("Task %s[%s] skipped: %s", args[0], args[1], answer.reason)
    ticket = start.ticket
    only_message = ticket.mode == PLAIN and ticket.resent_at_retry is None
    if only_message and start.acks_late and answer.reason != rules.DONE:
        time.sleep(1)  # It is needed if the live run dies, so it goes back to the queue.
        return _failure(Reject(answer.reason, requeue=True))
    return _failure(Ignore())


def _abort(start: Start, ending: Ending) -> None:
    """Record the end of a run whose process is gone, without holding up the worker's loop."""
    stores, ticket = _stores(), start.ticket

    def record() -> None:
        now = stores.redis.now()
        stores.record(
            lambda db: transitions.abort(db, ticket.job, ticket.id, start.token, ending, now)
        )
        claims, name = stores.claim_of(start)
        if ticket.mode == PLAIN and not ending.again:
            stores.hold(claims, [(name, ticket.due, now)], start.token)
        else:
            stores.release(claims, [name], start.token)

    threads.spawn("abort", record)


def _on_revoked(request: Any, expired: bool, terminated: bool, **_: Any) -> None:
    if (text := request.get(HEADER)) and not terminated:
        stores, ticket = _stores(), Ticket.loads(text)
        end = Ending(EXPIRED, "it expired before a worker started it") if expired else None
        now = stores.redis.now()
        stores.record_later(
            lambda db: transitions.close_if_queued(db, ticket, end or Ending(REVOKED), "", now)
        )


def _stores() -> Stores:
    return runtime.current().part(Stores)


def _exception_in(failure: Any) -> BaseException:
    error = failure.exception
    wrapped = type(error).__name__ == "ExceptionWithTraceback"
    return error.exc if wrapped else error  # type: ignore[no-any-return]


def _failure(error: Exception) -> tuple[int, Any, float]:
    """What Celery's trace returns for a task that raises `error`."""
    try:
        raise error
    except Exception:
        return 1, ExceptionInfo(internal=True), 0.0
