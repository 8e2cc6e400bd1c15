"""The alerts that a pass raises and resolves. Each stands for as long as passes find its cause."""

import logging
from collections.abc import Sequence

from alerts import pipeline
from alerts.alert import Alert, usually
from onebeat.errors import SettingsError, Unavailable, describe
from onebeat.runtime import current
from reconcile.report import Report

log = logging.getLogger(__name__)

STOPPED = "onebeat_reconcile_stopped"
ORPHANS = "onebeat_reconcile_orphans"
SKIPPED = "onebeat_reconcile_skipped"
HOW_TO_GO_ON = (
    "`onebeat run reconcile --dry-run` lists them. If they are really gone, run `onebeat approve`;"
    " if not, check the provider's account and filter."
)
_SUBJECT = "reconcile"
_NAMED = 20


def announce(report: Report) -> None:
    """The pass's work stands even if its alerts cannot be raised."""
    wanted = _alerts(report)
    try:
        if raised := [alert for alert in wanted.values() if alert]:
            pipeline.admit(raised, standing=True)
        over = [kind for kind, alert in wanted.items() if not alert]
        pipeline.resolve_keys([key for kind in over for key in pipeline.firing_keys(kind)])
    except (SettingsError, Unavailable) as error:
        log.warning("Reconcile cannot raise or resolve its alerts: %s", describe(error))


def _alerts(report: Report) -> dict[str, Alert | None]:
    """By kind, the alert to raise, or None to resolve it."""
    if report.stop:  # A pass that was stopped says nothing of the other kinds.
        title = f"Reconcile has stopped: {report.stop}"
        body = f"No row is written meanwhile. {HOW_TO_GO_ON}"
        alert = usually(Alert(STOPPED, _SUBJECT, title, body), current().settings, "P1", "1h")
        return {STOPPED: alert}
    skipped = [f"{name}: {reason}" for name, reason in sorted(report.skipped.items())]
    return {
        STOPPED: None,
        ORPHANS: _daily(ORPHANS, "Sandboxes that are alive and have no row", report.orphans),
        SKIPPED: _daily(SKIPPED, "Sandboxes that reconcile had to skip", skipped),
    }


def _daily(kind: str, title: str, lines: Sequence[str]) -> Alert | None:
    """One alert for them all: a first pass may find thousands."""
    if not lines:
        return None
    rest = [f"and {len(lines) - _NAMED:,} more"] if len(lines) > _NAMED else []
    body = "\n".join([*lines[:_NAMED], *rest])
    title = f"{title}: {len(lines):,}"
    return usually(Alert(kind, _SUBJECT, title, body), current().settings, "P3", "24h")
