"""Acknowledging and resolving incidents, and retrying deliveries."""

from alerts import Outcome, channels, pipeline
from alerts.alert import key_of
from onebeat import runtime
from onebeat.errors import Unavailable
from onebeat.settings.sections import suggest
from onebeat_ops import answers
from onebeat_ops.actions.requests import Refused, Request, Result, once


def acknowledge(request: Request, incident_id: str) -> Result:
    """Only that incident: an old page must not act on a later one of the same key."""
    incident = _incident(incident_id)

    def work() -> Result:
        if not incident.is_open:
            return Result("unchanged", f"{_named(incident)} has closed.")
        [outcome] = pipeline.acknowledge_keys([incident.key], request.by)
        return _result(outcome, "Acknowledged", _named(incident))

    return once(request, "acknowledge", incident.key, work)


def resolve(request: Request, incident_id: str) -> Result:
    incident = _incident(incident_id)

    def work() -> Result:
        if not incident.can_be_resolved:
            return Result("unchanged", f"{_named(incident)} has closed.")
        [outcome] = pipeline.resolve_keys([incident.key], f"resolved by {request.by}")
        return _result(outcome, "Resolved", _named(incident))

    return once(request, "resolve", incident.key, work)


def acknowledge_kind(request: Request, kind: str, subject: str | None) -> Result:
    """As `alerts.ack`. The result's `detail` is its outcome."""

    def work() -> Result:
        outcome = pipeline.acknowledge(kind, subject, request.by)
        return _result(outcome, "Acknowledged", f"{kind} {subject or ''}".strip())

    return once(request, "acknowledge", _key(kind, subject), work)


def resolve_kind(request: Request, kind: str, subject: str | None) -> Result:
    """As `alerts.resolve`, which works with the ledger down. The `detail` is its outcome."""

    def work() -> Result:
        outcome = pipeline.resolve(kind, subject, f"resolved by {request.by}")
        return _result(outcome, "Resolved", f"{kind} {subject or ''}".strip())

    return once(request, "resolve", _key(kind, subject), work, needs_ledger=False)


def retry(request: Request, alert_id: str | None = None, channel: str | None = None) -> Result:
    """Queue again the failed deliveries that are still owed. The `detail` is how many."""
    current = runtime.current()
    known = list(channels.load(current.settings.channels))  # This process may have to deliver.
    if channel and channel not in known and channel not in answers.failed(current, 0).by_channel:
        raise Refused(f"there is no channel named {channel!r:.100}{suggest(channel, known)}")
    if alert_id and not answers.key_of_alert(current, alert_id):
        raise Refused(f"the ledger has no alert with the id {alert_id!r:.100}")

    def work() -> Result:
        if count := pipeline.outbox().retry(alert_id, channel):
            return Result("done", f"Deliveries queued again: {count:,}.", detail=count)
        return Result("unchanged", "Nothing to retry.", detail=0)

    target = f"{alert_id or 'every alert'} to {channel or 'every channel'}"
    return once(request, "retry", target, work)


def _incident(incident_id: str) -> answers.Incident:
    if found := answers.incident(runtime.current(), incident_id):
        return found
    raise Refused("the ledger has no such incident; it may have been pruned")


def _key(kind: str, subject: str | None) -> str:
    try:
        return key_of(kind, subject)
    except ValueError as error:
        raise Refused(str(error)) from None


def _named(incident: answers.Incident) -> str:
    return f"{incident.kind} {incident.subject or incident.title:.100}".strip()


def _result(outcome: Outcome, verb: str, name: str) -> Result:
    if outcome.status == "failed":
        raise Unavailable(outcome.reason)
    if outcome.status == "accepted":
        return Result("done", f"{verb} {name}.", outcome.id, detail=outcome)
    return Result("unchanged", f"{name}: {outcome.reason}.", detail=outcome)
