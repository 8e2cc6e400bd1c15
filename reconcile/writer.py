"""Writes corrections as the provider confirms them, and keeps the audit."""

import logging
import threading
from collections import deque
from collections.abc import Sequence

from onebeat.app_database import Rejected
from reconcile.deadline import Deadline
from reconcile.diff import Row, State
from reconcile.report import Change, Outcome
from reconcile.state import ReconcileState
from reconcile.user_table import UserTable

log = logging.getLogger(__name__)
_BATCH = 100


class Writer:
    """Threads that write at once share a transaction, so a pass needs one connection."""

    def __init__(self, table: UserTable, state: ReconcileState, deadline: Deadline) -> None:
        self.changes: list[Change] = []
        self.refusal: str | None = None
        self._table, self._state, self._deadline = table, state, deadline
        self._waiting: deque[tuple[Row, State]] = deque()
        self._lock = threading.Lock()

    def note(self, rows: Sequence[Row], state: State, outcome: Outcome) -> None:
        """Report a change without making it."""
        self.changes.extend([self._change(row, state, outcome) for row in rows])

    def write(self, rows: Sequence[Row], state: State) -> None:
        self._waiting.extend([(row, state) for row in rows])
        with self._lock:
            while size := min(len(self._waiting), _BATCH):
                self._commit([self._waiting.popleft() for _ in range(size)])

    def finish(self) -> None:
        """Wait for a write that is under way, so that none outlasts its pass."""
        self._deadline.cancel()
        with self._lock:
            self._waiting.clear()

    def _commit(self, batch: list[tuple[Row, State]]) -> None:
        self._deadline.left()
        outcomes: list[Outcome]
        try:
            outcomes = ["written" if done else "conflict" for done in self._table.write(batch)]
        except Rejected as error:
            if len(batch) > 1:  # One row that breaks a constraint must not hold up the rest.
                for one in batch:
                    self._commit([one])
                return
            self.refusal = self.refusal or f"row {batch[0][0].id} cannot be written: {error}"
            outcomes = ["refused"]
        made = [self._change(*one, outcome) for one, outcome in zip(batch, outcomes, strict=True)]
        for change in made:
            log.info("Reconciled sandbox %s, row %s", change.sandbox_id, change)
        self._state.audit(made)
        self.changes.extend(made)

    def _change(self, row: Row, state: State, outcome: Outcome) -> Change:
        words = self._table.words
        return Change(str(row.id), row.stored_id, words[row.state], words[state], outcome)
