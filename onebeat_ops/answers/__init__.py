"""What operators ask, answered from the stores as plain dataclasses. Times are epoch seconds.

No answer reads more than a bounded part of the ledger. Each raises `Unavailable` if the ledger is
down, except `status`, which says so. With Redis down, repeat counts are the ledger's alone.
"""

from onebeat_ops.answers.accepted import Accepted, Attempt, Delivery
from onebeat_ops.answers.backlog import Backlog, Failed, FailedDelivery, backlog, failed
from onebeat_ops.answers.counts import Count
from onebeat_ops.answers.firing import Firing, firing
from onebeat_ops.answers.history import Silenced, history, key_of_alert, latest_keys, silenced
from onebeat_ops.answers.status import Replica, Status, Store, replicas, status
from onebeat_ops.answers.timeline import Event, Timeline, timeline

__all__ = [
    "Accepted",
    "Attempt",
    "Backlog",
    "Count",
    "Delivery",
    "Event",
    "Failed",
    "FailedDelivery",
    "Firing",
    "Replica",
    "Silenced",
    "Status",
    "Store",
    "Timeline",
    "backlog",
    "failed",
    "firing",
    "history",
    "key_of_alert",
    "latest_keys",
    "replicas",
    "silenced",
    "status",
    "timeline",
]
