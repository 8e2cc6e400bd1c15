"""What a pass needs of a provider."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from onebeat.settings.sections import Section
from reconcile.deadline import Deadline


@dataclass(frozen=True, slots=True)
class Sandbox:
    id: str
    state: str
    """Either "running" or "paused". Any other word is reported, and its rows are left alone."""
    started_at: float
    """Seconds since the Unix epoch."""


class Provider(Section, ABC):
    """A subclass's fields are its settings. Several threads call its methods at once."""

    type: str

    ordered: ClassVar[bool] = False
    """Whether `listing` is lazy, goes oldest first and honours `since`. If not, that is None."""

    @abstractmethod
    def listing(self, since: float | None, deadline: Deadline) -> Iterable[Sandbox]:
        """Every live sandbox that started at `since` or later. Raises rather than leave one out."""

    @abstractmethod
    def find(self, sandbox_id: str, deadline: Deadline) -> Sandbox | None:
        """The sandbox as it is now, or None on the provider's word that there is no such thing."""

    def listed_as(self, stored_id: str) -> str:
        """The id under which the provider lists the sandbox that a row calls `stored_id`."""
        return stored_id
