"""`[[maintenance]]`: each occurrence becomes an ordinary silence shortly before it starts."""

import re
import uuid
from collections.abc import Iterator, Sequence
from typing import Self

from pydantic import Field, model_validator

from alerts.silences import Matcher, Silence
from onebeat.jobs import Timing
from onebeat.settings import Settings, sections
from onebeat.settings.model import Conditions
from onebeat.settings.sections import Duration

_AHEAD = 60.0


class Recurring(Timing, Conditions):
    length: Duration = Field(alias="for")
    reason: str = "maintenance"

    @model_validator(mode="after")
    def _holds_something(self) -> Self:
        if not self.matchers():
            raise ValueError('needs a kind, a severity or labels; kind = "*" holds every kind')
        return self

    def matchers(self) -> tuple[Matcher, ...]:
        """All are patterns, so that none is the one matcher that lets a silence hold a P0."""
        kinds = [re.escape(kind).replace(r"\*", ".*").replace(r"\?", ".") for kind in self.kind]
        wanted = {name: [*map(re.escape, values)] for name, values in self.labels.items()}
        wanted |= {"kind": kinds, "severity": [*self.severity]}
        return tuple(
            Matcher(name, "|".join(one), regex=True) for name, one in wanted.items() if one
        )


def load(settings: Settings) -> list[Recurring]:
    tables = enumerate(settings.maintenance)
    return [sections.parse(Recurring, table, f"maintenance.{i}") for i, table in tables]


def current(entries: Sequence[Recurring], now: float) -> Iterator[Silence]:
    """The occurrences that are under way or about to be. Every replica gives each the same id."""
    for entry in entries:
        schedule, matchers = entry.schedule(), entry.matchers()
        for start in {schedule.due(now), schedule.due(now + _AHEAD)}:
            if (end := start + entry.length) > now:
                name = uuid.uuid5(uuid.NAMESPACE_OID, repr((matchers, start, end)))
                yield Silence(str(name), matchers, entry.reason, "[[maintenance]]", start, end)
