"""What holds a message back: a silence, or an open incident that inhibits it. Pure."""

from collections.abc import Mapping, Sequence

from alerts import silences
from alerts.message import Message
from alerts.policy import meets, values_of
from alerts.silences import Silence
from onebeat.settings.model import Inhibit

Cause = tuple[str, Message]
"""An open incident's id, and its latest alert."""


class Muter:
    def __init__(
        self, active: Sequence[Silence], rules: Sequence[Inhibit], causes: Mapping[str, Message]
    ) -> None:
        self._active = active
        self._rules: list[tuple[Inhibit, dict[tuple[str, ...], list[Cause]]]] = []
        for rule in rules:
            by_values: dict[tuple[str, ...], list[Cause]] = {}
            for cause in causes.items():
                if meets(cause[1], rule.when):
                    by_values.setdefault(_same(cause[1], rule), []).append(cause)
            self._rules.append((rule, by_values))

    def silence(self, message: Message) -> Silence | None:
        return silences.holding(message, self._active)

    def cause(self, message: Message) -> Cause | None:
        """As in Alertmanager, two alerts that meet both sides of a rule do not mute each other."""
        for rule, by_values in self._rules if message.severity != "P0" else ():
            if meets(message, rule.hold):
                is_a_cause = meets(message, rule.when)
                for cause in by_values.get(_same(message, rule), ()):
                    if not (is_a_cause and meets(cause[1], rule.hold)):
                        return cause
        return None


def _same(message: Message, rule: Inhibit) -> tuple[str, ...]:
    return tuple(values_of(message, rule.same).values())
