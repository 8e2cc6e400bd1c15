"""The one chart: Onebeat's advantage over each peer that it has a goal against."""

from pathlib import Path

from benchmarks.figures import Figure


def draw(figures: list[Figure], path: Path) -> None:
    from matplotlib.figure import Figure as Canvas

    shown = [each for each in reversed(figures) if each.advantage and each.goal]
    canvas = Canvas(figsize=(11, 1.2 + 0.3 * len(shown)), layout="constrained")
    axes = canvas.subplots()
    for row, each in enumerate(shown):
        ratio, colour = each.advantage, "#2a7f62" if each.met else "#c8553d"
        axes.barh(row, ratio - 1, left=1, color=colour, height=0.6)
        axes.plot(each.goal, row, "k|", markersize=13, markeredgewidth=2)
        axes.text(max(ratio, each.goal, 1) * 1.08, row, f"{ratio:.1f}x", va="center")
    axes.set_xscale("log")
    axes.set_xlim(0.2, 2.5 * max((each.advantage for each in shown), default=1))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_yticks(range(len(shown)), [f"{each.work}, vs {each.peer}" for each in shown])
    axes.tick_params(axis="y", length=0, labelsize=9)
    axes.margins(y=0.01)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_xlabel("Times better than the peer in the same run. The tick is the goal.")
    path.parent.mkdir(parents=True, exist_ok=True)
    canvas.savefig(path, dpi=110)
