"""Claims: one Redis round trip that answers "has someone got this?", for alerts and jobs alike.

A claim is first *leased* to an owner, which proves nothing, since the owner may die. The owner
then *confirms* it at a mark, and it is *held* against every mark that is no higher. An alert's
mark is its severity, so a more severe repeat passes. A job's is its window's due time.
"""

from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

from onebeat.redis_client import Argument, Command, Redis, Script

MINE: Final = 1
THEIRS: Final = 0

_TAKE, _CONFIRM, _RELEASE, _PEEK, _VOID = (
    Script(__file__, name) for name in ("take", "confirm", "release", "peek", "void")
)


class Hold(NamedTuple):
    name: str
    mark: float
    holder: str
    ends_at: float


class Claim(NamedTuple):
    mark: float | None
    holder: str | None
    owner: str | None
    leased_until: float


class Claims:
    """The claims of one family, such as "alert" or "job". Each method is one round trip."""

    def __init__(self, redis: Redis, family: str) -> None:
        self._redis = redis
        self.prefix = redis.key(f"{family}:")

    def take(
        self, wanted: Iterable[tuple[str, float, int]], owner: str, lease: float, tally: str = ""
    ) -> list[str | int]:
        """For each (name, mark, repeats): its holder if it is held, else MINE or THEIRS.

        The repeats of a held claim are added to the hash `tally`, under its holder. Taking a
        claim that is already MINE renews the lease.
        """
        keys: list[str] = []
        pairs: list[Argument] = []
        for name, mark, repeats in wanted:
            keys.append(self.prefix + name)
            pairs += mark, repeats
        if pairs[2:] == pairs[:-2]:
            del pairs[2:]
        args = [owner, int(lease * 1000), tally, *pairs]
        answers: list[str | int] = self._redis.run(_TAKE, keys, args)
        self._redis.set_clock(int(answers.pop(0)) / 1000)
        return answers

    def confirm(self, holds: Sequence[Hold], owner: str) -> None:
        """Hold each claim that `owner` still has, and end its lease."""
        self._redis.call(*self.confirmation(holds, owner))

    def confirmation(self, holds: Sequence[Hold], owner: str, asked_at: float = 0) -> Command:
        """The command that confirms, to send along with others.

        With proof from the ledger, sought after `asked_at`, a lease of another's from before then
        is confirmed too: its owner may never hear the ledger's answer.
        """
        args: list[Argument] = [owner, int(asked_at * 1000)]
        for hold in holds:
            args += hold.mark, hold.holder, int(hold.ends_at * 1000)
        return _CONFIRM(self._keys(hold.name for hold in holds), args)

    def release(self, names: Iterable[str], owner: str) -> None:
        """Give back each lease that `owner` still has."""
        self._redis.call(*self.releasing(names, owner))

    def releasing(self, names: Iterable[str], owner: str) -> Command:
        """The command that releases, to send along with others."""
        return _RELEASE(self._keys(names), [owner])

    def peek(self, names: Iterable[str]) -> list[Claim]:
        return [
            Claim(None if mark is None else float(mark), holder, owner, int(until or 0) / 1000)
            for mark, holder, owner, until in self._redis.run(_PEEK, self._keys(names))
        ]

    def void(self, names: Iterable[str]) -> list[tuple[float, float]]:
        """Free each claim, whoever has it. Returns the time and mark of its last repeat, or 0."""
        answers = self._redis.run(_VOID, self._keys(names))
        return [(int(at) / 1000, float(mark)) for at, mark in map(str.split, answers)]

    def _keys(self, names: Iterable[str]) -> list[str]:
        return [self.prefix + name for name in names]
