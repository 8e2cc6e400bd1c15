"""What operators ask, answered from the stores as plain dataclasses. Times are epoch seconds.

The pages, the commands and the metrics all ask here, so they cannot disagree. Each answer raises
`Unavailable` if the ledger is down, except `status`, which says so. With Redis down, repeat counts
are the ledger's alone.
"""

from onebeat_ops.answers.accepted import Accepted, Attempt, Delivery
from onebeat_ops.answers.activity import Action, activity
from onebeat_ops.answers.backlog import (
    Backlog,
    Failed,
    Undelivered,
    backlog,
    channels,
    failed,
    undelivered,
)
from onebeat_ops.answers.counts import Count
from onebeat_ops.answers.events import Event
from onebeat_ops.answers.firing import Firing, Search, firing, search
from onebeat_ops.answers.history import Silenced, history, key_of_alert, latest_keys, silenced
from onebeat_ops.answers.incidents import Incident, incident
from onebeat_ops.answers.paging import Page
from onebeat_ops.answers.report import Report, report
from onebeat_ops.answers.status import Replica, Status, Store, replicas, status
from onebeat_ops.answers.timeline import Timeline, timeline, timeline_of

__all__ = [
    "Accepted",
    "Action",
    "Attempt",
    "Backlog",
    "Count",
    "Delivery",
    "Event",
    "Failed",
    "Firing",
    "Incident",
    "Page",
    "Replica",
    "Report",
    "Search",
    "Silenced",
    "Status",
    "Store",
    "Timeline",
    "Undelivered",
    "activity",
    "backlog",
    "channels",
    "failed",
    "firing",
    "history",
    "incident",
    "key_of_alert",
    "latest_keys",
    "replicas",
    "report",
    "search",
    "silenced",
    "status",
    "timeline",
    "timeline_of",
    "undelivered",
]
