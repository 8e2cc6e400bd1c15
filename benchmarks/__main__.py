"""Runs the benchmarks, prints their figures as Markdown, and draws the chart."""

import json
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import click

from benchmarks import chart
from benchmarks.figures import Figure

NAMES = (
    "alerts",
    "scaling",
    "replicas",
    "beat",
    "schedules",
    "watching",
    "reconcile",
    "checks",
    "intake",
    "operations",
    "faults",
)
ROOT = Path(__file__).parent.parent
SAVED = ROOT / ".onebeat" / "benchmarks"


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--quick", is_flag=True, help="Small inputs. Nothing is saved or drawn.")
def main(names: tuple[str, ...], quick: bool) -> None:
    """Run the named benchmarks, or all. The chart shows the latest full run of each."""
    for name in names or NAMES:
        figures = import_module(f"benchmarks.{name}").measure(quick)
        print(f"\n## {name}\n\n{table(figures)}", flush=True)
        if not quick:
            SAVED.mkdir(parents=True, exist_ok=True)
            (SAVED / f"{name}.json").write_text(json.dumps([asdict(each) for each in figures]))
    if not quick:
        files = [file for name in NAMES if (file := SAVED / f"{name}.json").exists()]
        saved = [Figure(**each) for file in files for each in json.loads(file.read_text())]
        chart.draw(saved, ROOT / "docs" / "images" / "benchmarks.png")


def table(figures: list[Figure]) -> str:
    rows = [["Work", "Onebeat", "Peer", "Ratio", "Goal"], ["---"] * 5]
    for each in figures:
        peer = "" if each.theirs is None else f"{each.peer} {number(each.theirs)}"
        ratio = f"{number(each.advantage)}x" if each.advantage else ""
        goal = "" if each.goal is None else number(each.goal) + ("x" if each.advantage else "")
        verdict = {True: ", met", False: ", **missed**", None: ""}[each.met]
        rows.append([each.work, f"{number(each.onebeat)} {each.unit}", peer, ratio, goal + verdict])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


if __name__ == "__main__":
    main()
