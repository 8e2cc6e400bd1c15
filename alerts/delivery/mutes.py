"""The dispatcher's steps that match silences and inhibitions.

Matching may be slow, so each reads first, matches with no lock held, and then writes.
"""

from collections.abc import Sequence

from alerts.message import Message
from alerts.muting import Muter
from alerts.policy import PendingDelivery, meets
from alerts.store import groups, muting
from onebeat.ledger import Ledger
from onebeat.runtime import Runtime

_GROUPS_AT_ONCE = 100


def mute(runtime: Runtime, store: Ledger, due: Sequence[PendingDelivery]) -> bool:
    """Cancel or hold those of `due` that are muted. Returns whether there were any."""
    now, due = runtime.redis.now(), [each for each in due if muting.is_mutable(each.message)]
    muter, muted = _muter(runtime, store, [each.message for each in due], now), []
    for each in due:
        if silence := muter.silence(each.message):
            muted.append((each, silence.id, f"silenced by {silence.id}: {silence.reason}", True))
        elif cause := muter.cause(each.message):
            muted.append((each, cause[0], f"inhibited by {cause[1].kind}: {cause[1].title}", False))
    if muted:
        store.write(lambda db: muting.mute(db, muted, now))
    return bool(muted)


def advance_groups(runtime: Runtime, may_mute: bool) -> bool:
    """Queue the grouped messages, reminders and escalation steps that are due."""
    ledger, now, muted = runtime.ledger, runtime.redis.now(), set[str]()
    keys = ledger.read(lambda db: groups.due(db, _GROUPS_AT_ONCE, now))
    if may_mute:
        members = ledger.read(lambda db: groups.members_of(db, keys))
        latest = {m.incident.id: m.message for its in members.values() for m in its}
        muter = _muter(runtime, ledger, list(latest.values()), now)
        muted = {id_ for id_, alert in latest.items() if muter.silence(alert) or muter.cause(alert)}
    return ledger.write(lambda db: groups.advance(db, keys, muted, now, runtime.replica)) > 0


def _muter(runtime: Runtime, store: Ledger, messages: Sequence[Message], now: float) -> Muter:
    rules = runtime.settings.inhibits
    wanted = [rule for rule in rules if any(meets(message, rule.hold) for message in messages)]
    active, causes = store.read(lambda db: muting.load(db, wanted, now))
    return Muter(active, wanted, causes)
