"""All that the checkers may know of a run. Times are the machine's clock, in seconds."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

# Onebeat promises to record a send within 0.1 s, and looks for a store's return at least every
# 0.25 s. The rest is for a busy machine.
GRACE = 0.5
RESOLVE, ACK = "resolve", "ack"


class Raise(NamedTuple):
    """One call. Its `title` is unique, and comes back in what the channel receives."""

    title: str
    subject: str
    severity: str
    """P0 to P3, or RESOLVE or ACK for a call of `alerts.resolve` or `alerts.ack`."""
    began: float
    ended: float
    status: str
    """Onebeat's outcome, or "unknown" if the caller died in the call. "queued" from the recipe,
    and for an `alerts.dispatch` task that succeeded."""


class Copy(NamedTuple):
    """One message that a channel accepted, alone or in a digest."""

    title: str
    sender: str
    arrived: float
    answered: float
    subject: str = ""
    resolved: bool = False
    times: int = 1
    """How many P0 alerts it says that it stands for."""
    digested: bool = False


class Silence(NamedTuple):
    """One `onebeat silence add`, for the raises whose subjects begin with `group` and a slash."""

    group: str
    asked: float
    answered: float
    ends: float
    is_sure: bool = True
    """If the command failed, the silence may exist or not, and `ends` is the latest that it can."""


class Run(NamedTuple):
    """One start of a job, as the job itself wrote down. `due` names the window."""

    job: str
    since: float
    due: float
    process: str
    began: float
    ended: float | None


class Fault(NamedTuple):
    """It ends when the server answers again, or the process has said that it is ready."""

    target: str
    what: str
    began: float
    ended: float


@dataclass(frozen=True)
class FaultLog:
    faults: Iterable[Fault]

    def redis_out(self, start: float, end: float) -> bool:
        return any(fault.what != "wiped" for fault in self._on("redis", start, end))

    def neither_store_knew(self, start: float, end: float, *moments: tuple[float, float]) -> bool:
        """Redis was out or wiped between `start` and `end`, and the ledger out at some moment."""
        ledger_out = any(self.ledger_out(*moment) for moment in moments)
        return ledger_out and bool(self._on("redis", start, end))

    def ledger_out(self, start: float, end: float) -> bool:
        return bool(self._on("ledger", start, end))

    def ledger_back(self, at: float) -> float:
        return max([at, *(fault.ended for fault in self._on("ledger", at, at))])

    def kills(self, process: str, start: float, end: float) -> list[float]:
        return [f.began for f in self.faults if f.target == process and start <= f.began <= end]

    def is_down(self, target: str, at: float) -> bool:
        return any(f.target == target and f.began <= at < f.ended for f in self.faults)

    def _on(self, store: str, start: float, end: float) -> list[Fault]:
        return [
            fault
            for fault in self.faults
            if fault.target == store and fault.began <= end and start <= fault.ended + GRACE
        ]
