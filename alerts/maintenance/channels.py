"""Channels that stall, vanish from the settings, or fall far behind."""

from collections.abc import Sequence
from functools import partial

import sqlalchemy as sa

from alerts import channels, policy, reports
from alerts.alert import Alert, key_of, usually
from alerts.announcing import announce
from alerts.delivery import signs
from alerts.policy import Claim
from alerts.store import admission, deliveries, messages, resolution, troubles
from onebeat.ledger.schema import Row
from onebeat.runtime import Runtime

_BATCH = 500
_STALLED_AFTER, _MILDLY_STALLED_AFTER = 60.0, 600.0
_UNSERVED_AFTER = 10.0  # Signs of life lapse for a moment in a deploy, or when Redis restarts.
_RESOLVES_SETTLE, _LONGEST_SETTLING = 2.0, 30.0


class Channels:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._redis, self._ledger = runtime, runtime.redis, runtime.ledger
        self._channels = channels.load(runtime.settings.channels)
        self._unserved_since: dict[str, float] = {}

    def watch(self) -> int:
        """Raise an alert for each channel that has stalled, and resolve those that have mended."""
        runtime, now = self._runtime, self._redis.now()

        def look(db: sa.Connection) -> tuple[list[Alert], list[str]]:
            stalled = resolution.firing_keys(db, reports.STALLED)
            failed = resolution.firing_keys(db, reports.FAILED)
            failing, new = troubles.failing_channels(db), []
            for name, since in failing.items():
                if now - since > _STALLED_AFTER and key_of(reports.STALLED, name) not in stalled:
                    waiting = troubles.most_severe(db, name, before=now - 5, limit=20)
                    is_severe = any(alert.severity <= "P1" for alert in waiting)
                    if is_severe or now - since > _MILDLY_STALLED_AFTER:
                        error = troubles.last_error(db, name)
                        new.append(reports.stalled(name, now - since, error, waiting))
            over = set(stalled) - {key_of(reports.STALLED, name) for name in failing}
            prefix = key_of(reports.FAILED, ":")[:-1]
            for key in failed:
                if troubles.has_recovered(db, key.removeprefix(prefix), reports.FAILED):
                    over.add(key)
            return new, sorted(over)

        def settle(db: sa.Connection) -> None:
            for alert in new:
                alert = usually(alert, runtime.settings, "P1")
                announce(db, runtime, alert, now, avoid=str(alert.subject))
            resolution.resolve(db, over, now, runtime.replica)

        new, over = self._ledger.read(look)
        if new or over:
            admission.write(self._ledger, settle)
        return len(new) + len(over)

    def reroute(self) -> int:
        """Send what waits for a channel that was renamed or removed by the present routes."""
        now, since = self._redis.now(), self._unserved_since
        unserved = signs.unserved(self._runtime, self._ledger.read(troubles.waiting_channels))
        self._unserved_since = since = {name: since.get(name, now) for name in unserved}

        def reroute(db: sa.Connection, channel: str) -> int:
            waiting = troubles.waiting(db, channel, _BATCH)
            why = f"{channel} is no longer in the settings, so it followed the routes"
            admission.lock_windows(db, [message.key for message in waiting.values()])
            deliveries.cancel(db, list(waiting), why, now)
            known = troubles.routed(db, [message.id for message in waiting.values()])
            settings = self._runtime.settings
            wanted = [
                (m, name) for m in waiting.values() for name in policy.channels_for(m, settings)
            ]
            messages.add_deliveries(
                db, [(m, name) for m, name in wanted if (m.id, name) not in known]
            )
            return len(waiting)

        gone = [name for name in unserved if now - since[name] > _UNSERVED_AFTER]
        return sum(self._ledger.write(partial(reroute, channel=name)) for name in gone)

    def skip_resolved_backlogs(self) -> int:
        """For a paced channel with no digest, replace a backlog that is over with one summary."""
        now, total = self._redis.now(), 0

        def skip(db: sa.Connection, channel: str, over: Sequence[Row]) -> int:
            why = "it was resolved while it waited in a backlog"
            ids = set(deliveries.cancel(db, [row.id for row in over], why, now))
            if ids:
                summary = reports.skipped(channel, [row for row in over if row.id in ids])
                announce(db, self._runtime, summary, now, Claim.WAIVED, only=channel)
            return len(ids)

        for name, channel in self._channels.items():
            if channel.interval and not channel.digests:
                find = partial(troubles.resolved_untried, channel=name, limit=reports.LARGEST)
                if policy.is_backlog(len(over := self._ledger.read(find)), channel.interval):
                    ages = [now - row.resolved_at for row in over]
                    if min(ages) > _RESOLVES_SETTLE or max(ages) > _LONGEST_SETTLING:
                        work = partial(skip, channel=name, over=over)
                        total += admission.write(self._ledger, work, 30)
        return total
