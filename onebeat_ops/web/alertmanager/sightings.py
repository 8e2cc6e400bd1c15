"""Tells the ledger which alerts their sources still post, but not of every repeat in a storm."""

from collections.abc import Collection, Iterable, Mapping

from alerts import pipeline
from alerts.incidents import Source
from onebeat.batches import batched
from onebeat.errors import Unavailable

_MOST_REMEMBERED = 100_000
# The slack is this part of the time until `endsAt`. Prometheus repeats after a quarter of it.
_SLACK, _LONGEST_SLACK = 1 / 16, 5.0


class Sightings:
    """The ledger is given each `endsAt` with some slack added, so it never runs out early.

    A repeat needs no write while it comes within the slack, and asks for no more than that.
    """

    def __init__(self) -> None:
        # By key: its source with the slack added, that slack, and until when no write is needed.
        self._known: dict[str, tuple[Source, float, float]] = {}
        self._heard_until: dict[str, float] = {}

    def news(
        self, firing: Mapping[str, Source], now: float
    ) -> tuple[dict[str, Source], dict[str, Source]]:
        """What to record: for keys that were recorded and have fired ever since, and for others."""
        continuing, others = dict[str, Source](), dict[str, Source]()
        for key, source in firing.items():
            stored, slack, until = self._known.get(key) or (source, 0, 0)
            spare = (stored.expires_at or 0) - (source.expires_at or 0)
            if now < until and stored[:2] == source[:2] and 0 <= spare <= 2 * slack:
                continue
            (continuing if self._is_continuing(key, now) else others)[key] = with_slack(source, now)
        return continuing, others

    def record(self, news: Mapping[str, Source], now: float, stored: Collection[str] = ()) -> bool:
        """False if the ledger is down. The keys in `stored` were just saved with new alerts."""
        unwritten = {}
        for key, source in news.items():
            if key in stored and now < self._heard_until.get(source.name, 0):
                self._remember(key, source, now)
            else:
                unwritten[key] = source
        try:
            for batch in batched(unwritten.items(), pipeline.BATCH):
                pipeline.outbox().observe(dict(batch))
                for key, source in batch:
                    self._heard_until[source.name] = self._remember(key, source, now)
        except Unavailable:
            for key, source in unwritten.items():
                if self._is_continuing(key, now):
                    self._known[key] = source, 0, 0
            return False
        return True

    def forget(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._known.pop(key, None)

    def _is_continuing(self, key: str, now: float) -> bool:
        known = self._known.get(key)
        return known is not None and (known[0].expires_at or 0) > now

    def _remember(self, key: str, source: Source, now: float) -> float:
        """Returns until when no write is needed."""
        if len(self._known) >= _MOST_REMEMBERED:
            self._known, self._heard_until = {}, {}
        slack = _slack(source.expires_at or now, now)
        self._known[key] = source, slack, now + slack
        return now + slack


def with_slack(source: Source, now: float) -> Source:
    if not source.expires_at:
        return source
    return source._replace(expires_at=source.expires_at + _slack(source.expires_at, now))


def _slack(expires_at: float, now: float) -> float:
    return min((expires_at - now) * _SLACK, _LONGEST_SLACK)
