"""What a benchmark reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """Onebeat's result at some work, beside a peer's from the same run if there is one."""

    work: str
    unit: str
    onebeat: float
    peer: str = ""
    theirs: float | None = None
    higher_is_better: bool = False
    goal: float | None = None
    """The advantage that Onebeat aims for, or with no peer, the value."""

    @property
    def advantage(self) -> float | None:
        """How many times better than the peer. Below 1, it is worse."""
        if not self.theirs or not self.onebeat:
            return None
        return self.onebeat / self.theirs if self.higher_is_better else self.theirs / self.onebeat

    @property
    def met(self) -> bool | None:
        if self.goal is None:
            return None
        if self.advantage is not None:
            return self.advantage >= self.goal
        return self.onebeat >= self.goal if self.higher_is_better else self.onebeat <= self.goal
