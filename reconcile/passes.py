"""One pass, from the user's rows to their correction."""

from collections.abc import Callable, Mapping, Set
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice

from onebeat.runtime import Runtime, current
from onebeat.settings import Settings
from reconcile import guard, listing, notices, providers
from reconcile import settings as reconcile_settings
from reconcile.deadline import Deadline, side_by_side
from reconcile.diff import LIVE, Diff, Row, State, diff, is_gone
from reconcile.errors import GuardStopped, PassFailed, ProviderError
from reconcile.providers import Sandbox
from reconcile.providers.provider import asking
from reconcile.report import Report
from reconcile.state import ReconcileState
from reconcile.user_table import UserTable
from reconcile.writer import Writer

Progress = Callable[[str, int, int | None], None]
"""Called from any thread with the stage, how much of it is done, and how much there may be."""

# Past this many failed lookups, if they are the greater part, the provider is taken to be down.
_FAILED_LOOKUPS = 20
# How many missing sandboxes are asked about before the guard believes a listing.
_SAMPLE = 10


def run(progress: Progress | None = None) -> Report:
    """Make a pass now, without a claim. Two at once are safe, only wasteful."""
    runtime = current()
    one = Pass(runtime, progress, preview=False)
    report = one.run()
    notices.announce(report)
    if report.stop:
        raise GuardStopped(f"{report.stop}, so nothing was written. {notices.HOW_TO_GO_ON}")
    if one.writer.refusal:
        raise PassFailed(one.writer.refusal)
    return report


def preview(progress: Progress | None = None) -> Report:
    """What a pass would do now. Writes nothing and raises no alert."""
    return Pass(current(), progress, preview=True).run()


def verify(settings: Settings) -> str:
    """Try the table and the provider, and change nothing. One line, or an error with the cause."""
    own = reconcile_settings.read(settings)
    provider = providers.load(own.provider)
    table = UserTable(settings.app_database_url, own, provider.listed_as)
    rows = table.read()
    table.verify()
    listing.oldest(provider, Deadline(15))
    return f"{own.table} has {len(rows):,} running or paused rows, and {provider.type} answers"


class Pass:
    def __init__(self, runtime: Runtime, progress: Progress | None, preview: bool) -> None:
        self._settings = own = reconcile_settings.read(runtime.settings)
        self._provider = providers.load(own.provider)
        self._table = UserTable(runtime.settings.app_database_url, own, self._provider.listed_as)
        self._state = ReconcileState(runtime, frozen=preview)
        self._deadline = Deadline(own.timeout)
        self._now = runtime.redis.now
        self._progress = progress or (lambda stage, done, total: None)
        self._preview = preview
        self.writer = Writer(self._table, self._state, self._deadline)

    def run(self) -> Report:
        with closing(self._state):
            # Rows first: every sandbox that they name is then older than the listing.
            rows = self._table.read()
            listed = self._list(len(rows))
            found = diff(rows, listed)
            expected = self._state.expected(found.missing.__contains__)
            report = Report(len(rows), len(listed), skipped=_reasons(found.unknown))
            if not listed:
                self._distrust_empty_listing(found)
            report.stop = guard.objection(found, expected.keys(), self._settings.max_missing)
            if report.stop:
                found = replace(
                    found, missing=found.missing - self._alive(found.missing - {*expected})
                )
                report.stop = guard.objection(found, expected.keys(), self._settings.max_missing)
            if report.stop:
                self._stop(found)
            else:
                report.skipped |= self._correct(found.doubted, expected)
                report.orphans = self._orphans(found.unclaimed)
            report.changes = sorted(self.writer.changes, key=lambda c: (len(c.row_id), c.row_id))
            return report

    def _list(self, rows: int) -> dict[str, Sandbox]:
        total, splits = self._state.last_listing() or (rows, [])
        splits = splits or listing.guess_splits(self._provider, total, self._now(), self._deadline)
        listed: dict[str, Sandbox] = {}

        def progress(done: int) -> None:
            self._progress("Listing", done, max(total, done))

        try:
            listing.read(self._provider, splits, self._deadline, listed, progress)
        except PassFailed:
            self._state.expected(lambda name: name not in listed)  # A sighting counts even so.
            raise
        self._state.keep_listing(len(listed), listing.split(listed.values()))
        return listed

    @asking()
    def _find(self, sandbox_id: str) -> Sandbox | None:
        return self._provider.find(sandbox_id, self._deadline)

    def _distrust_empty_listing(self, found: Diff) -> None:
        for sandbox_id in islice(found.doubted, 3):
            sandbox = self._find(sandbox_id)
            if sandbox and sandbox.state in LIVE:
                self._state.forget([sandbox_id])
                raise ProviderError(
                    f"the provider's listing is empty, though sandbox {sandbox_id} is "
                    f"{sandbox.state}; check reconcile.provider, and its filter if it has one"
                )

    def _alive(self, unlisted: Set[str]) -> set[str]:
        """Those that answer by id. If none of a sample does, as in a wrong account, none counts."""
        alive: set[str] = set()

        def ask(sandbox_id: str) -> None:
            with suppress(ProviderError):
                if self._find(sandbox_id):
                    alive.add(sandbox_id)

        names = sorted(unlisted)
        sample = names[:: -(-len(names) // _SAMPLE)]
        side_by_side(ask, sample, self._deadline)
        if alive:
            side_by_side(ask, sorted(unlisted - {*sample}), self._deadline)
            self._state.forget(alive)
        return alive

    def _stop(self, found: Diff) -> None:
        self._state.keep_stopped(found.missing)
        for sandbox_id in found.missing:
            self.writer.note(found.doubted[sandbox_id], "gone", "stopped")

    def _correct(
        self, doubted: Mapping[str, list[Row]], missing_since: Mapping[str, float | None]
    ) -> dict[str, str]:
        """Ask about each doubted sandbox, and write the answer. Returns those that were skipped."""
        schedule, start = self._settings.schedule(), self._now()
        period = schedule.after(start) - schedule.due(start)
        answers: dict[str, Sandbox | None] = {}
        failures: dict[str, str] = {}

        def correct(sandbox_id: str) -> None:
            asked_at, rows = self._now(), doubted[sandbox_id]
            try:
                sandbox = answers[sandbox_id] = self._find(sandbox_id)
            except ProviderError as error:
                failures[sandbox_id] = str(error)
                if len(failures) > max(_FAILED_LOOKUPS, len(answers)):
                    raise
                return
            if sandbox is None and is_gone(missing_since.get(sandbox_id), asked_at, period):
                self._set(rows, "gone")
            elif sandbox is None:
                self.writer.note(rows, "gone", "waiting")
            elif sandbox.state in LIVE:
                self._set([row for row in rows if row.state != sandbox.state], sandbox.state)
            self._progress("Confirming", len(answers) + len(failures), len(doubted))

        try:
            side_by_side(correct, list(doubted), self._deadline)
        finally:
            self.writer.finish()
            self._remember(answers.copy(), missing_since)  # A failed pass's threads may still add.
        odd = {name: one.state for name, one in answers.items() if one and one.state not in LIVE}
        return failures | _reasons(odd)

    def _remember(
        self, answers: Mapping[str, Sandbox | None], missing_since: Mapping[str, float | None]
    ) -> None:
        self._state.forget([name for name, sandbox in answers.items() if sandbox])
        first = [name for name, one in answers.items() if not (one or missing_since.get(name))]
        self._state.keep_missing(first, self._now())

    def _set(self, rows: list[Row], state: State) -> None:
        if self._preview:
            self.writer.note(rows, state, "proposed")
        else:
            self.writer.write(rows, state)

    def _orphans(self, unclaimed: list[Sandbox]) -> list[str]:
        """The table is read anew: a row is committed some time after its sandbox starts."""
        old = self._now() - self._settings.orphan_after
        return sorted(self._table.without_a_row({s.id for s in unclaimed if s.started_at <= old}))


def _reasons(states: Mapping[str, str]) -> dict[str, str]:
    return {name: f"the provider says {state!r:.60}" for name, state in states.items()}
