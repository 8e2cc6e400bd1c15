"""What operators have done, and who did it."""

from dataclasses import dataclass

import sqlalchemy as sa

from onebeat.runtime import Runtime
from onebeat_ops.answers.paging import mentions
from onebeat_ops.tables import actions


@dataclass(frozen=True)
class Action:
    token: str
    action: str
    target: str
    """An alert's key, a job's name, a silence's id, or whatever else it was done to."""
    at: float
    author: str
    via: str
    outcome: str
    """done; unchanged, as there was nothing to do; or unknown, if it began and told no end."""
    words: str
    result_id: str | None
    """The id of what it made: a silence, a run or a message."""


def activity(
    runtime: Runtime,
    limit: int = 50,
    since: float = 0,
    *,
    target: str | None = None,
    token: str | None = None,
    via: str | None = None,
    text: str = "",
    before: float | None = None,
) -> list[Action]:
    """The latest actions, the newest first."""
    given = {"target": target, "token": token, "via": via}
    query = sa.select(actions).where(
        actions.c.at.between(since, before or 1e18),
        *(actions.c[name] == value for name, value in given.items() if value is not None),
        *mentions(text, *actions.c["author", "action", "target", "words"]),
    )
    query = query.order_by(actions.c.at.desc()).limit(limit)
    return runtime.ledger.read(lambda db: [Action(*row) for row in db.execute(query)])
