"""Onebeat and the plain recipe under the same seeded faults. docs/faults.md has the method."""

import tempfile
from pathlib import Path

from benchmarks.figures import Figure
from tests.faults import plan, trial
from tests.faults.alert_checker import Verdict
from tests.rig import PostgresServer

_SEED = 1


def measure(quick: bool) -> list[Figure]:
    seconds = plan.SHORT if quick else plan.LONG
    with tempfile.TemporaryDirectory() as folder:
        recipe = trial.run_recipe(Path(folder), _SEED, seconds)
    with PostgresServer() as server:
        ledgers = {"SQLite": None, "PostgreSQL": server.create_database()}
        return [each for ledger in ledgers.items() for each in _figures(*ledger, seconds, recipe)]


def _figures(ledger: str, postgres_url: str | None, seconds: int, theirs: Verdict) -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        history = trial.run(Path(folder), postgres_url, _SEED, seconds)
    ours = history.alerts()
    every = history.all_alerts().values()
    jobs = history.jobs().values()
    run = f"{ours.outcomes.total():,} raises, {len(history.faults)} faults, {ledger}"

    def beside(work, count) -> Figure:
        return Figure(f"{work} ({run})", "alerts", count(ours), "plain recipe", count(theirs))

    def never(work: str, unit: str, count: int) -> Figure:
        return Figure(f"{work} ({run})", unit, count, goal=0)

    return [
        beside("Raises lost", lambda verdict: len(verdict.lost) + len(verdict.uncovered)),
        beside("Callers told of a failure", lambda verdict: verdict.outcomes["failed"]),
        beside("Duplicates", lambda verdict: verdict.duplicates),
        never(
            "Lost, of any kind on any channel",
            "alerts",
            sum(len(v.lost + v.uncovered) for v in every),
        ),
        never("Duplicates with no excuse", "alerts", sum(len(v.unexcused) for v in every)),
        never("Keys whose last word is untrue", "keys", sum(len(v.untrue) for v in every)),
        never("Windows run twice with no excuse", "windows", sum(len(job.twice) for job in jobs)),
        never("Windows missed with no excuse", "windows", sum(len(job.missed) for job in jobs)),
    ]
