"""A request to act: who asks, and the token by which asking twice does it once."""

import contextlib
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import sqlalchemy as sa

from alerts import text
from onebeat import runtime
from onebeat.errors import Unavailable
from onebeat.ledger.schema import upsert
from onebeat_ops.tables import actions

_LONGEST_TOKEN = 100
_WAIT_FOR_FIRST = 10.0
_UNFINISHED = "It began, and its end was not recorded. Look whether it took effect."


class Refused(Exception):
    """Nothing was done. The message says why."""


@dataclass(frozen=True)
class Request:
    by: str
    via: str
    """page, flower or command."""
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    """A form carries the one that it was shown with. One token may serve several targets."""

    def __post_init__(self) -> None:
        if not (0 < len(self.token) <= _LONGEST_TOKEN and self.token.isprintable()):
            raise Refused("the request has no valid token; load the page again")
        name = text.fit(" ".join(self.by.split()), text.LABEL_NAME)
        object.__setattr__(self, "by", name or "someone")


@dataclass(frozen=True)
class Result:
    outcome: Literal["done", "unchanged", "unknown"]
    words: str
    """What happened, as a sentence."""
    id: str | None = None
    """Of what it made: a silence, a run or a message."""
    is_repeat: bool = False
    """The request had come before, and this is what became of it then."""
    detail: Any = None
    """What the work returned for its caller. It is not recorded, so a repeat has none."""


def once(
    request: Request,
    action: str,
    target: str,
    work: Callable[[], Result],
    *,
    needs_ledger: bool = True,
) -> Result:
    """Record the request, do `work`, and record its result. A repeat gets the first one's result.

    Work that raises `Refused` has done nothing, and leaves no record. After any other error it may
    have done something, so it stays unknown and is not tried again under this token. Unless it
    `needs_ledger`, it is done unrecorded while the ledger is down.
    """
    current = runtime.current()
    ledger, now = current.ledger, current.redis.fresh_now()
    key = {"token": request.token, "action": action, "target": text.fit(target, 500)}
    mine = [actions.c[name] == value for name, value in key.items()]
    begun = {"at": now, "author": request.by, "via": request.via, "outcome": "unknown"}

    def begin(db: sa.Connection) -> bool:
        db.execute(actions.delete().where(actions.c.at < now - current.settings.retention))
        insert = upsert(db.dialect.name, actions).values(**key, **begun, words=_UNFINISHED)
        return bool(db.execute(insert.on_conflict_do_nothing().returning(actions.c.token)).all())

    give_up_at = time.monotonic() + _WAIT_FOR_FIRST
    recorded = sa.select(*actions.c["outcome", "words", "result_id"]).where(*mine)
    try:
        while not ledger.write(begin):
            first = ledger.read(lambda db: db.execute(recorded).first())
            if first and (first.words != _UNFINISHED or time.monotonic() > give_up_at):
                return Result(first.outcome, first.words, first.result_id, is_repeat=True)
            time.sleep(0.05)
    except Unavailable:
        if needs_ledger:
            raise
        return work()
    try:
        result = work()
    except Refused:
        with contextlib.suppress(Unavailable):
            ledger.write(lambda db: db.execute(actions.delete().where(*mine)).close())
        raise
    words = text.fit(result.words, text.BODY)
    end = actions.update().where(*mine)
    end = end.values(outcome=result.outcome, words=words, result_id=result.id)
    with contextlib.suppress(Unavailable):  # The action has happened, even unrecorded.
        ledger.write(lambda db: db.execute(end).close())
    return result
