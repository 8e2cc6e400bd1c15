"""How long one call to the ledger may still wait."""

import time
from contextvars import ContextVar

_LONGEST_CALL = 4
"""In timeouts."""


class Patience:
    """`timeout` from the last answer, up to a limit in all."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.heard_at = time.monotonic()
        self._limit = self.heard_at + _LONGEST_CALL * timeout

    def left(self) -> float:
        left = min(self.heard_at + self.timeout, self._limit) - time.monotonic()
        if left <= 0:
            raise TimeoutError("no answer in time")
        return left


current_patience: ContextVar[Patience] = ContextVar("patience")
