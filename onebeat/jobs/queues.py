"""Which queue a run goes to, and what the broker can tell about that queue."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from kombu.common import Broadcast

from onebeat import threads
from onebeat.broker import Publisher
from onebeat.jobs.entries import Entry

_REPLY_WITHIN = 1.0


def queue_of(app: Any, entry: Entry) -> str:
    """Empty if no single worker could claim the message: a broadcast, or an unknown route."""
    task, given = app.tasks.get(entry.task), entry.definition
    options = {**(task._get_exec_options() if task else {}), **given.options}
    try:
        route = app.amqp.router.route(options, entry.task, given.args, given.kwargs, task)
    except Exception:  # Publishing will meet the same error, and report it.
        return ""
    queue, exchange, key = route.get("queue"), route.get("exchange"), route.get("routing_key")
    if key and (exchange or (queue and queue.exchange and queue.exchange.type != "direct")):
        name = getattr(exchange, "name", exchange) or queue.exchange.name
        bound = (q for q in app.amqp.queues.values() if q.exchange and q.exchange.name == name)
        matches = [each for each in bound if each.routing_key == key]
        queue = matches[0] if len(matches) == 1 else None
    if not queue or isinstance(queue, Broadcast) or getattr(queue.exchange, "type", "") == "fanout":
        return ""
    return str(queue.name)


def depths(publisher: Publisher, queues: Collection[str]) -> dict[str, int]:
    """How many messages wait in each queue. Raises `Unavailable`."""

    def depth(producer: Any, queue: str) -> int:
        if hasattr(producer.channel, "_size"):  # kombu's own transports call an empty queue absent.
            return int(producer.channel._size(queue))
        with suppress(*producer.connection.channel_errors):
            return int(producer.channel.queue_declare(queue, passive=True).message_count)
        return 0

    return publisher.publish(lambda producer: {queue: depth(producer, queue) for queue in queues})


def consumed(app: Any) -> set[str]:
    """The queues of the workers that answer Celery's remote control, whatever their release."""

    def ask() -> Any:
        with app.connection_for_write() as connection:
            return app.control.inspect(timeout=_REPLY_WITHIN, connection=connection).active_queues()

    with suppress(Exception):  # Not every broker has remote control.
        replies = threads.within(3 * _REPLY_WITHIN, ask) or {}
        return {queue["name"] for queues in replies.values() for queue in queues}
    return set()
