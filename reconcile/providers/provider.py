"""What a pass needs of a provider."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

from onebeat.errors import describe
from onebeat.settings.sections import Section
from reconcile.deadline import Deadline
from reconcile.errors import PassFailed, ProviderError

_MILLISECONDS = 1e11  # As seconds, that is past the year 5000.


@dataclass(frozen=True, slots=True)
class Sandbox:
    id: str
    state: str
    """Either "running" or "paused". Any other word is reported, and its rows are left alone."""
    started_at: float
    """Seconds since the Unix epoch."""

    def __post_init__(self) -> None:
        if not (isinstance(self.id, str) and isinstance(self.state, str)):
            raise ProviderError(f"a Sandbox's id and state must be text: {self!r:.200}")
        if not (isinstance(self.started_at, (int, float)) and self.started_at < _MILLISECONDS):
            raise ProviderError(f"a Sandbox's started_at must be seconds since 1970: {self!r:.200}")


@contextmanager
def asking() -> Iterator[None]:
    """Whatever a provider's own code raises becomes one message that says so."""
    try:
        yield
    except PassFailed:
        raise
    except Exception as error:
        raise ProviderError(f"the provider raised {describe(error)}") from error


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
