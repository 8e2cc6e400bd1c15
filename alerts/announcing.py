"""Onebeat's own alerts need no claim: the store decides, and they commit with their cause."""

import sqlalchemy as sa

from alerts import policy
from alerts.alert import Alert, identify
from alerts.policy import Claim
from alerts.store import admission
from onebeat.runtime import Runtime


def announce(
    db: sa.Connection,
    runtime: Runtime,
    alert: Alert,
    now: float,
    claim: Claim = Claim.UNDECIDED,
    avoid: str | None = None,
    only: str | None = None,
) -> None:
    """Accept one of Onebeat's own alerts, in the transaction that makes it true."""
    draft = policy.draft(identify(alert, {}), claim, runtime.settings, runtime.replica, now)
    names = [only] if only else policy.channels_for(draft.message, runtime.settings, avoid)
    groups = [] if only else policy.groups_for(draft.message, runtime.settings, alone=True)
    admission.accept(db, [draft._replace(channels=names, groups=groups)])
