"""Puts Onebeat, stock beat and RedBeat through the same faults, and prints them side by side."""

import tempfile
from collections import Counter
from pathlib import Path

import click

from tests.faults.schedulers import plan, trial
from tests.rig import PostgresServer

_ROWS = {
    "Due times": lambda v: v.due,
    "Runs started": lambda v: v.started,
    "Runs that succeeded": lambda v: v.succeeded,
    "Published, and never started": lambda v: len(v.lost),
    "Started twice": lambda v: len(v.twice),
    "`acks_late`: killed, and never finished": lambda v: len(v.unfinished),
    "Failures and crashes": lambda v: v.failures,
    "Of those, not reported": lambda v: len(v.unreported),
}


@click.command()
@click.option("--seed", default=1, show_default=True)
@click.option("--seconds", default=plan.LONG, show_default=True, type=click.IntRange(20))
@click.option("--keep", type=click.Path(path_type=Path), help="A new folder for logs and journals.")
def main(seed: int, seconds: int, keep: Path | None) -> None:
    """Exits 1 if Onebeat broke a promise."""
    with tempfile.TemporaryDirectory() as folder, PostgresServer() as postgres:
        result = trial.run(keep or Path(folder), postgres.create_database(), seed, seconds)
    counts = Counter(f"{fault.target.partition('-')[0]} {fault.what}" for fault in result.faults)
    print(", ".join(f"{what}: {count}" for what, count in sorted(counts.items())), end="\n\n")
    rows = [["", *plan.SYSTEMS], ["---"] * 4]
    for name, figure in _ROWS.items():
        rows.append([name, *(sum(map(figure, result.plain[s].values())) for s in plan.SYSTEMS)])
    rows.append(
        ["Processes that ended of themselves", *(result.revived.get(s, 0) for s in plan.SYSTEMS)]
    )
    print("\n".join(f"| {' | '.join(map(str, row))} |" for row in rows), end="\n\n")
    windows = result.windows.values()
    due, ran, succeeded = (
        sum(getattr(v, n) for v in windows) for n in ("windows", "ran", "succeeded")
    )
    print(f"WindowTasks: {due} windows, {ran} started, {succeeded} succeeded")
    for name, verdict in result.stored.items():
        print(f"Edited meanwhile, {name}: {verdict.due} due times, {verdict.started} started")
    for name, cases in (violations := result.violations()).items():
        print(f"BROKEN: {name}: {cases[:3]}")
    if violations:
        print(*result.faults, sep="\n")
    raise SystemExit(bool(violations))


if __name__ == "__main__":
    main()
