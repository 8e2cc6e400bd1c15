"""Keeps a logging handler that calls `alerts.send` from turning Onebeat's own log into alerts.

An outage is logged while an alert is being decided or delivered. If that line raised another
alert, which met the same outage, there would be no end.
"""

from contextvars import ContextVar

from alerts.alert import Outcome

inside = ContextVar("inside_alerts", default=False)
REFUSED = Outcome("failed", None, "it was raised from inside Onebeat, as by a handler of its log")
