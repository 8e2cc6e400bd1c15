"""Run the fault run once and print its verdict. Exits 1 if Onebeat broke a promise."""

import argparse
import contextlib
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.faults import plan, trial
from tests.rig import PostgresServer

_CASES_SHOWN = 5


def main() -> int:
    parser = argparse.ArgumentParser("python -m tests.faults", description=__doc__)
    parser.add_argument("--ledger", choices=["sqlite", "postgres"], default="sqlite")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=int, default=plan.SHORT)
    parser.add_argument("--long", dest="seconds", action="store_const", const=plan.LONG)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="onebeat-faults-"))
    print(f"Logs and the history are kept in {folder}", flush=True)
    with PostgresServer() if options.ledger == "postgres" else contextlib.nullcontext() as server:
        url = server.create_database() if server else None
        history = trial.run(folder, url, options.seed, options.seconds)
    show(history)
    return bool(history.violations())


def show(history: trial.History) -> None:
    kinds = Counter(f"{f.target.partition('-')[0]} {f.what}" for f in history.faults)
    print(f"{kinds.total()} faults: {_counts(kinds)}")
    for what, verdict in history.all_alerts().items():
        print(f"\n{what}: {verdict.outcomes.total()} calls: {_counts(verdict.outcomes)}")
        print(f"  deliveries: {verdict.delivered}")
        print(f"  lost: {len(verdict.lost) + len(verdict.uncovered)}")
        excused = Counter(verdict.excused, unexcused=len(verdict.unexcused))
        print(f"  duplicates: {verdict.duplicates}: {_counts(excused)}")
    print()
    for kind in (plan.LOAD, plan.STATE):
        print(f"slowest call, {kind}: {max(r.ended - r.began for r in history.raises[kind]):.1f} s")
    print()
    for job, verdict in history.jobs().items():
        allowed = f", of which {verdict.allowed} had to" if job.startswith("safe") else ""
        print(f"{job}: ran in {verdict.ran} of {verdict.windows} windows{allowed}")
    for name, cases in history.violations().items():
        print(f"\nBROKEN, {name}: {len(cases)}", *cases[:_CASES_SHOWN], sep="\n  ")


def _counts(counter: Counter[str]) -> str:
    return ", ".join(f"{name} {count}" for name, count in sorted(counter.items()))


if __name__ == "__main__":
    sys.exit(main())
