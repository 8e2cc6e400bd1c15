"""Tells the ledger which alerts their sources still post, but not of every repeat in a storm."""

import contextlib
from collections.abc import Iterable, Mapping

from alerts import pipeline
from alerts.incidents import Source
from onebeat.batches import batched
from onebeat.errors import Unavailable

_MOST_REMEMBERED = 50_000
# The slack is this part of the time until `endsAt`. Prometheus repeats after a quarter of it.
_SLACK, _LONGEST_SLACK = 1 / 16, 5.0


class Sightings:
    """The ledger is given each `endsAt` with some slack added, so it never runs out early.

    A repeat needs no write while it comes within the slack, and asks for no more than that.
    """

    def __init__(self) -> None:
        # By key: the source as it was stored, the slack, and until when that stands for repeats.
        self._stored: dict[str, tuple[Source, float, float]] = {}
        self._heard_until: dict[str, float] = {}

    def news(self, firing: Mapping[str, Source], now: float) -> dict[str, Source]:
        """What to store for those of `firing` that the ledger does not know well enough."""
        news = {}
        for key, source in firing.items():
            if known := self._stored.get(key):
                stored, slack, until = known
                is_same = now < until and stored[:2] == source[:2]
                if (
                    is_same
                    and 0 <= (stored.expires_at or 0) - (source.expires_at or 0) <= 2 * slack
                ):
                    continue
            news[key] = with_slack(source, now)
        return news

    def record(self, news: Mapping[str, Source], committed: set[str], now: float) -> None:
        """`committed` are the keys whose sources have just been stored, with new alerts."""
        if len(self._stored) > _MOST_REMEMBERED:
            self._stored, self._heard_until = {}, {}
        unwritten = {}
        for key, source in news.items():
            if key in committed and now < self._heard_until.get(source.name, 0):
                self._remember(key, source, now)
            else:
                unwritten[key] = source
        with contextlib.suppress(Unavailable):  # The next repeat tries again.
            for batch in batched(unwritten.items(), pipeline.BATCH):
                pipeline.outbox().observe(dict(batch))
                for key, source in batch:
                    if until := self._remember(key, source, now):
                        self._heard_until[source.name] = until

    def forget(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._stored.pop(key, None)

    def _remember(self, key: str, source: Source, now: float) -> float | None:
        if not source.expires_at:
            return None
        slack = _slack(source.expires_at, now)
        self._stored[key] = source, slack, now + slack
        return now + slack


def with_slack(source: Source, now: float) -> Source:
    if not source.expires_at:
        return source
    return source._replace(expires_at=source.expires_at + _slack(source.expires_at, now))


def _slack(expires_at: float, now: float) -> float:
    return min((expires_at - now) * _SLACK, _LONGEST_SLACK)
