"""The queue of `alerts.dispatch`: its own where the broker allows, since prefetching defeats
priorities. Elsewhere the task is routed like any other of the app's.
"""

from typing import Any

from onebeat.settings import Settings


def name(app: Any, settings: Settings) -> str | None:
    own, conf = f"{settings.namespace}.alerts", app.conf
    declared = app.amqp.Queues(conf.task_queues)
    if own in declared:
        return own
    # A classic queue beside quorum queues would lose with one node what they keep.
    kinds = [(queue.queue_arguments or {}).get("x-queue-type") for queue in declared.values()]
    fixed = not conf.task_create_missing_queues or conf.broker_transport_options.get(
        "predefined_queues"
    )
    return None if fixed or "quorum" in kinds else own


def consume(app: Any, settings: Settings) -> None:
    """Make a worker listen to it whatever its `-Q`, declared just as a publisher declares it."""
    if own := name(app, settings):
        app.amqp.queues.select_add(app.amqp.queues[own])
