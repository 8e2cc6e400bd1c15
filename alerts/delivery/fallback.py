"""The store that stands in while the ledger is down: a SQLite file that one host's processes share.

It has the ledger's tables and a dispatcher of its own, so order, pace and resolves work as ever.
Its rows are copied to Redis at once, and forwarded to the ledger when that returns.
"""

import contextlib
import fcntl
import hashlib
import json
import logging
import os
import stat
import tempfile
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa

from alerts import claims, reentry, repeats
from alerts.alert import P0, Outcome
from alerts.delivery import mirror
from alerts.delivery.dispatcher import Dispatcher
from alerts.delivery.notifier import Notifier
from alerts.memory import Memory
from alerts.policy import CLAIM_LEASE, Claim, Draft
from alerts.store import admission, deliveries, export, resolution
from alerts.verdicts import Verdict, confirmations, worth_remembering
from onebeat import threads
from onebeat.claims import THEIRS, Claims
from onebeat.errors import Unavailable
from onebeat.ledger import DEADLINE, Ledger
from onebeat.ledger.drivers import Work
from onebeat.runtime import Runtime

T = TypeVar("T")
log = logging.getLogger(__name__)

_CALLER_WAITS = 0.8
_TEND_EVERY = 0.2


class Fallback:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._redis = runtime, runtime.redis
        self._memory = runtime.part(Memory)
        settings = runtime.settings
        stores = repr([settings.database_url, settings.redis_url, settings.namespace])
        name = f"{hashlib.sha256(stores.encode()).hexdigest()[:16]}.db"
        self._paths = [folder / f"onebeat-{os.geteuid()}" / name for folder in _scratch_folders()]
        self._opened: tuple[Ledger, Dispatcher] | None = None
        self._last_forwarded: export.Bundle | None = None
        self._is_tended = False
        self._lock = threading.Lock()

    def accept(self, drafts: Sequence[Draft], owner: str) -> dict[str, Outcome]:
        """An alert counts as accepted once Redis has a copy, or its channels have taken it."""
        outcomes: dict[str, Outcome] = {}
        try:
            store, dispatcher = self._open()
            store.migrate()
            outcomes = self._claim_again(drafts, owner)
            now = self._redis.fresh_now()
            drafts = [_local(draft, now) for draft in drafts if draft.key not in outcomes]
            verdicts = admission.write(store, partial(self._admit, drafts=drafts, now=now))
        except Unavailable as error:
            why = f"the fallback store is down too ({error})"
            return outcomes | {draft.key: _failed(draft, why) for draft in drafts}
        self._memory.remember(worth_remembering(drafts, verdicts), now)
        ids = [str(verdict.outcome.id) for verdict in verdicts.values()]
        try:
            bundle = store.read(lambda db: export.of_alerts(db, ids))
            held = confirmations(self._redis, drafts, verdicts, owner, asked_at=0)
            self._redis.call_all([mirror.copy(self._redis, bundle), *held])
            dispatcher.deliver_before_exit()
            unsafe = {}
        except Unavailable:
            dispatcher.deliver_before_exit()
            unsafe = self.await_delivery(ids)
        for draft in drafts:
            outcome = verdicts[draft.key].outcome
            if cause := unsafe.get(str(outcome.id)):
                outcome = _failed(draft, f"it is still being tried ({cause})")
            elif outcome.status == "accepted" and not outcome.reason:
                outcome = outcome._replace(reason="the ledger is down")
            outcomes[draft.key] = outcome
        return outcomes

    def resolve(self, keys: Sequence[str]) -> list[Outcome]:
        """Channels that got an alert from here hear at once. The others hear from the ledger."""
        at, sent = self._redis.fresh_now(), dict[str, str]()

        def close(db: sa.Connection) -> tuple[dict[str, str], export.Bundle]:
            resolution.note_resolves(db, dict.fromkeys(keys, at))
            sent = resolution.resolve(db, keys, at, self._runtime.replica)
            return sent, export.of_resolve(db, keys, at)

        try:
            store, dispatcher = self._open()
            sent, bundle = store.write(close)
            dispatcher.deliver_before_exit()
            self._redis.call(*mirror.copy(self._redis, bundle))
            claims.free(self._runtime, store, keys)
        except Unavailable as error:
            unsent = self.await_delivery(sent.values())
            failed = Outcome("failed", None, f"the ledger is down, and {error}")
            is_sent = {key: id_ for key, id_ in sent.items() if id_ not in unsent}
            return [Outcome("accepted", is_sent[key]) if key in is_sent else failed for key in keys]
        later = Outcome("accepted", None, "it will be sent when the ledger is back")
        return [Outcome("accepted", sent[key]) if key in sent else later for key in keys]

    def await_delivery(self, alert_ids: Collection[str]) -> dict[str, str]:
        """Wait a moment for the channels. Returns the alerts that are undelivered, and why."""
        deadline = time.monotonic() + _CALLER_WAITS
        while unsent := self.read(lambda db: deliveries.undelivered(db, alert_ids)):
            if time.monotonic() > deadline:
                return unsent
            time.sleep(0.01)
        return dict.fromkeys(alert_ids, "the fallback store is down") if unsent is None else {}

    def read(self, work: Work[T]) -> T | None:
        """None if this host has no fallback store, or it cannot be read."""
        if self._opened or any(map(os.path.exists, self._paths)):
            with contextlib.suppress(Unavailable):
                return self._open()[0].read(work)
        return None

    def forward(self, timeout: float = DEADLINE) -> bool:
        """Move one batch to the ledger, unless another process is. May raise `Unavailable`.

        Returns whether there may be more.
        """
        if not (self._runtime.ledger.up and self.read(export.is_empty) is False):
            return False
        store, now = self._open()[0], self._redis.now()
        with _exclusive(self._lock_path) as is_mine:
            if not is_mine:
                return False
            bundle = store.read(lambda db: export.oldest(db, mirror.BATCH, now))
            if bundle != self._last_forwarded:  # Rows that are being sent stay, and do not change.
                mirror.merge(self._runtime, bundle, timeout)
                self._runtime.part(Notifier).notify()
            self._last_forwarded = bundle
            return store.write(lambda db: export.forget(db, bundle, now)) > 0

    def keep_tending(self) -> None:
        """Forward what this host's processes leave, or deliver it while the ledger is down."""
        with self._lock:
            was_tended, self._is_tended = self._is_tended, True
        if not was_tended:
            threads.repeat("fallback", self._tend, _TEND_EVERY, until=self._runtime.closed)

    def close(self) -> None:
        if self._opened:
            store, dispatcher = self._opened
            dispatcher.close()
            store.close()

    def _admit(self, db: sa.Connection, drafts: Sequence[Draft], now: float) -> dict[str, Verdict]:
        """With Redis down too, a window that this process remembers holds its repeats.

        They are noted and forwarded, in case another process had resolved the key.
        """
        if not self._redis.up:
            found = (self._memory.holding(draft.key, draft.level, now) for draft in drafts)
            admission.recall(db, [window for window in found if window])
        return admission.accept(db, drafts)

    def _tend(self) -> None:
        reentry.inside.set(True)
        while self.forward():
            time.sleep(0.01)  # Lets other writers at the ledger.
        if self.read(export.is_empty) is False:
            self._open()[1].wake()

    def _claim_again(self, drafts: Sequence[Draft], owner: str) -> dict[str, Outcome]:
        """Only Redis can decide between machines now. Returns the drafts that are repeats.

        Our lease may have lapsed while the ledger hung. Another's is waited out.
        """
        waiting = [d for d in drafts if d.level != P0 and d.claim is not Claim.UNANSWERED]
        own, tally, duplicates = Claims(self._redis, "alert"), repeats.tally(self._redis), {}
        give_up_at = time.monotonic() + CLAIM_LEASE
        with contextlib.suppress(Unavailable):
            while waiting and time.monotonic() < give_up_at:
                wanted = [(draft.key, draft.level, draft.times) for draft in waiting]
                answers = own.take(wanted, owner, CLAIM_LEASE, tally)
                for draft, holder in zip(waiting, answers, strict=True):
                    if isinstance(holder, str) and holder != draft.message.id:
                        duplicates[draft.key] = Outcome("duplicate", holder)
                if waiting := [d for d, a in zip(waiting, answers, strict=True) if a == THEIRS]:
                    time.sleep(0.02)
        return duplicates

    def _open(self) -> tuple[Ledger, Dispatcher]:
        with self._lock:
            if not self._opened:
                existing_first = sorted(self._paths, key=lambda path: not os.path.exists(path))
                path = next((each for each in existing_first if _is_private(each.parent)), None)
                if not path:
                    raise Unavailable("it has no folder to write in; set ONEBEAT_FALLBACK_DIR")
                store, self._lock_path = Ledger(f"sqlite:///{path}"), path.with_suffix(".lock")
                self._opened = store, Dispatcher(self._runtime, store)
        self.keep_tending()
        return self._opened


def _local(draft: Draft, now: float) -> Draft:
    """Groups are in the ledger, so here each alert goes by itself."""
    grouped = (name for route, _ in draft.groups for name in route.channels)
    draft = draft._replace(channels=list(dict.fromkeys([*draft.channels, *grouped])), groups=())
    # Redis outranks a local window, which knows nothing of resolves that were made elsewhere.
    claim = Claim.WAIVED if draft.claim is Claim.GRANTED else draft.claim
    return draft._replace(message=replace(draft.message, accepted_at=now), claim=claim)


def _failed(draft: Draft, cause: str) -> Outcome:
    reason = f"the ledger is down, and {cause}"
    log.error("Alert not delivered (%s): %s", reason, json.dumps(asdict(draft.message)))
    return Outcome("failed", draft.message.id, reason)


@contextlib.contextmanager
def _exclusive(path: Path) -> Iterator[bool]:
    """Yields whether the lock was free."""
    try:
        lock = path.open("w")
    except OSError as error:
        raise Unavailable(f"{path}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
            return
        try:
            yield True
        finally:  # A child that was forked meanwhile would keep it.
            fcntl.flock(lock, fcntl.LOCK_UN)


def _scratch_folders() -> Iterator[Path]:
    """A container with a read-only root has no temporary folder, but it has shared memory."""
    if chosen := os.environ.get("ONEBEAT_FALLBACK_DIR"):
        yield Path(chosen)
        return
    with contextlib.suppress(OSError):
        yield Path(tempfile.gettempdir())
    yield Path("/dev/shm")


def _is_private(folder: Path) -> bool:
    """Make `folder`. Another user may have made it first, to read or plant alerts."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        found = folder.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o77
