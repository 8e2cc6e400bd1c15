"""Beat's part for a plain task: it has no claim of its own, so beat takes one and publishes."""

import secrets
from collections.abc import Sequence
from typing import Any

from onebeat.broker import Publisher
from onebeat.claims import MINE, THEIRS
from onebeat.errors import Unavailable
from onebeat.jobs import publishing, records, rules
from onebeat.jobs.agenda import Slot
from onebeat.jobs.rules import Ask, Run, Skip
from onebeat.jobs.stores import Stores

# Short, so that a beat that dies here delays little. The ledger is what keeps out a second.
_LEASE = 2.0


def send(app: Any, stores: Stores, publisher: Publisher, slots: Sequence[Slot]) -> None:
    """Publish each window once. It waits while Redis, the ledger or the broker is away."""
    if not (publisher.up and stores.ledger.up):
        return
    token = secrets.token_hex(8)
    try:
        claimed = _claim(stores, slots, token)
    except Unavailable:
        return
    if not claimed:
        return
    if opened := _open(stores, claimed, token):
        fates = publishing.publish(app, publisher, [(slot.entry, slot.due) for slot, _ in opened])
        _close(stores, opened, fates)
    stores.hold([(s.entry.job, s.due, s.next_due) for s in claimed if s.settled], token)
    stores.release([s.entry.job for s in claimed if not s.settled], token)


def _claim(stores: Stores, slots: Sequence[Slot], token: str) -> list[Slot]:
    answers = stores.claims.take([(slot.entry.job, slot.due, 0) for slot in slots], token, _LEASE)
    for slot, answer in zip(slots, answers, strict=True):
        if answer not in (MINE, THEIRS):
            slot.settle()
    return [slot for slot, answer in zip(slots, answers, strict=True) if answer == MINE]


def _open(stores: Stores, slots: Sequence[Slot], token: str) -> list[tuple[Slot, Run]]:
    now = stores.redis.now()
    runs = [Run(slot.entry.job, now, token, slot.due, 0, stores.replica) for slot in slots]
    wanted = [(slot.entry.facts, run) for slot, run in zip(slots, runs, strict=True)]
    try:
        answers = stores.ledger.write(lambda db: records.begin(db, wanted, Ask()))
    except Unavailable:  # The commit may have gone through.
        stores.record(lambda db: records.withdraw(db, runs))
        return []
    opened = []
    for slot, answer in zip(slots, answers, strict=True):
        if not isinstance(answer, Skip):
            opened.append((slot, answer))
        elif answer.reason == rules.DONE:
            slot.settle()
    return opened


def _close(
    stores: Stores, opened: Sequence[tuple[Slot, Run]], fates: Sequence[publishing.Fate]
) -> None:
    now = stores.redis.now()
    ended, refused = [], []
    for (slot, run), fate in zip(opened, fates, strict=True):
        if fate.outcome == publishing.REFUSED:
            refused.append(run)
        else:
            slot.settle()
            run = run._replace(outcome=fate.outcome, error=fate.error, ended_at=now)
            ended.append((slot.entry.facts, run))
    if ended:
        stores.record(lambda db: records.finish(db, ended, stores.redis.now()))
    if refused:
        stores.record(lambda db: records.withdraw(db, refused))
