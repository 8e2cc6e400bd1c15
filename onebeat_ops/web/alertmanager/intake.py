"""POST /alerts. The posts that wait together go as one batch, by the same way as `alerts.send`."""

import time
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from alerts import pipeline
from alerts.incidents import Source
from alerts.rounds import rounds
from onebeat.batches import batched
from onebeat.errors import Unavailable
from onebeat.runtime import Runtime
from onebeat_ops.web.alertmanager.events import Event, Reader
from onebeat_ops.web.alertmanager.sightings import Sightings, with_slack

Reply = tuple[int, object]
"""An HTTP status, and what to send as JSON."""

_MISTAKES_NAMED = 5


class Post(NamedTuple):
    body: bytes
    client: str


class Intake:
    def __init__(self, runtime: Runtime) -> None:
        self._redis, self._sightings = runtime.redis, Sightings()
        self._reader = Reader(runtime.settings.kinds)

    def take(self, posts: Sequence[Post]) -> list[Reply]:
        """As in Alertmanager, the valid alerts are taken even if the answer is 400."""
        # A sender that resolves with its own "now" may keep either clock.
        now = max(self._redis.now(), time.time())
        events: list[Event] = []
        sizes: list[tuple[int, list[str]] | Exception] = []
        for body, client in posts:
            try:
                valid, mistakes = self._reader.read(body, client, now)
            except ValueError as error:
                sizes.append(error)
            else:
                events += valid
                sizes.append((len(valid), mistakes))
        statuses = iter(self._apply(events, now))
        return [
            (400, str(each))
            if isinstance(each, Exception)
            else _reply(list(islice(statuses, each[0])), each[1])
            for each in sizes
        ]

    def _apply(self, events: Sequence[Event], now: float) -> list[str]:
        """The status of each event. Each key's events keep their order."""
        if not any(event.ended_at for event in events):
            return self._raise(events, now)
        statuses: dict[int, str] = {}
        for runs in rounds(events, lambda one, other: bool(one.ended_at) == bool(other.ended_at)):
            firing = [event for run in runs for event in run if not event.ended_at]
            ended = [event for run in runs for event in run if event.ended_at]
            # Firings go first, so that a change of severity is never seen as a recovery.
            statuses.update(zip(map(id, firing), self._raise(firing, now), strict=True))
            for batch in batched(ended, pipeline.BATCH):
                statuses.update(zip(map(id, batch), self._recover(batch), strict=True))
        return [statuses[id(event)] for event in events]

    def _raise(self, firing: Sequence[Event], now: float) -> list[str]:
        plain = [event.alert for event in firing if not event.source]
        timed = [event for event in firing if event.source]
        of_plain = iter([each.status for each in pipeline.admit(plain)] if plain else ())
        of_timed = iter(self._raise_timed(timed, now) if timed else ())
        return [next(of_timed if event.source else of_plain) for event in firing]

    def _raise_timed(self, firing: Sequence[Event], now: float) -> list[str]:
        sources = {event.key: event.source for event in firing if event.source}

        def source_of(key: str) -> Source:
            return with_slack(sources[key], now)

        continuing, others = self._sightings.news(sources, now)
        # The ledger has these. While it is down, the fallback store would send them all again.
        spared = {} if self._sightings.record(continuing, now) else continuing
        asked = [event for event in firing if event.key not in spared] if spared else firing
        outcomes = pipeline.admit([event.alert for event in asked], True, source_of)
        if others:
            # An accepted alert has a reason only if it is not in the ledger.
            stored = {
                event.key
                for event, outcome in zip(asked, outcomes, strict=True)
                if outcome.status == "accepted" and not outcome.reason
            }
            self._sightings.record(others, now, stored)
        answers = iter(outcomes)
        return ["duplicate" if event.key in spared else next(answers).status for event in firing]

    def _recover(self, resolves: Sequence[Event]) -> list[str]:
        """Fails without the ledger, which alone can tell whether a newer firing would be ended."""
        ended: dict[str, float] = {}
        for event in resolves:
            ended[event.key] = max(ended.get(event.key, 0), event.ended_at or 0)
        self._sightings.forget(ended)
        try:
            outcomes = zip(ended, pipeline.outbox().recover(ended), strict=True)
        except Unavailable:
            return ["failed"] * len(resolves)
        over = {key: "resolved" for key, outcome in outcomes if outcome.status == "accepted"}
        return [over.pop(event.key, "duplicate") for event in resolves]


def _reply(statuses: list[str], mistakes: Sequence[str]) -> Reply:
    counts = {statuses[0]: 1} if len(statuses) == 1 else Counter(statuses)
    if failed := counts.get("failed"):
        return 503, f"{failed} of {len(statuses)} were neither recorded nor sent; post again"
    if mistakes:
        named = "; ".join(mistakes[:_MISTAKES_NAMED])
        return 400, f"{len(mistakes)} invalid, {len(statuses)} taken. {named}"
    return 200, counts
