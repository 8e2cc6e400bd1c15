"""All that the commands print. Users' text goes through `plain`, and is never read as markup."""

import contextlib
import dataclasses
import json
import re
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import click

from onebeat.durations import spell

# Control characters, those that reverse the text around them, and what UTF-8 cannot encode.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_WIDEST_CELL = 60
_GAP = "  "
_JOB_TROUBLES = "failed", "failing", "crashed", "timed out", "in doubt", "overdue", "stuck"
_COLOURS = {
    word: colour
    for colour, words in {
        "red": ("P0", "down", "refused", *_JOB_TROUBLES),
        "yellow": ("P1", "warning", "paused", "attempt failed", "conflict", "stopped"),
        "green": ("ok", "up", "succeeded", "delivered", "digested", "resolved", "written"),
    }.items()
    for word in words
}


def plain(value: object) -> str:
    """`value` on one line, with nothing that a terminal would obey."""
    return "" if value is None else _UNSAFE.sub("\ufffd", " ".join(str(value).split()))


def say(text: str = "", *, bold: bool = False, colour: str | None = None) -> None:
    click.secho(plain(text), bold=bold, fg=colour)


def heading(text: str) -> None:
    say()
    say(text, bold=True)


def warn(text: str) -> None:
    click.echo(f"Warning: {plain(text)}", err=True)


def show_json(value: object) -> None:
    def fields(value: object) -> object:
        return vars(value) if dataclasses.is_dataclass(value) else str(value)

    click.echo(json.dumps(value, default=fields, indent=2))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> None:
    """Aligned columns. The last is free text: a terminal wraps it, and a pipe gets a line a row.

    Not rich's table, which takes a millisecond a row, and a diff may have 100,000.
    """
    from rich.cells import cell_len

    lines = [[*map(_cell, row[:-1]), plain(row[-1])] for row in rows]
    if not lines:
        say(empty)
        return
    lines.insert(0, list(headings))
    widths = [max(map(cell_len, column)) for column in list(zip(*lines, strict=True))[:-1]]
    indent = sum(widths) + len(_GAP) * len(widths)
    room = shutil.get_terminal_size().columns - indent if sys.stdout.isatty() else 0
    printed = []
    for *cells, last in lines:
        padded = [
            _coloured(cell) + " " * (width - cell_len(cell))
            for cell, width in zip(cells, widths, strict=True)
        ]
        if len(last) > room >= 30:
            last = f"\n{' ' * indent}".join(textwrap.wrap(last, room, break_on_hyphens=False))
        printed.append(_GAP.join([*padded, _coloured(last)]).rstrip())
    click.echo("\n".join([click.style(printed[0], dim=True), *printed[1:]]))


def moment(at: float) -> str:
    """In UTC."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(at))


def relative(at: float | None, now: float) -> str:
    if at is None:
        return "-"
    length = spell(round(abs(at - now)))
    return f"in {length}" if at > now else f"{length} ago"


def ago(at: float | None, now: float) -> str:
    """For what has happened, even if that was after `now` was read."""
    return relative(at and min(at, now), now)


def figures(facts: dict[str, object]) -> str:
    return ", ".join(f"{name}: {value}" for name, value in facts.items())


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str, int, int | None], None] | None]:
    """Yields what to call with a stage, how much of it is done, and its total, if anyone looks."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress as bars
    from rich.console import Console

    stage = bars.TextColumn("{task.description}", markup=False)
    columns = stage, bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeElapsedColumn()
    console = Console(stderr=True)
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Reading", total=None)
        yield lambda name, done, total: bar.update(
            task, description=name, completed=done, total=total
        )


def _cell(value: object) -> str:
    text = plain(value)
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 1] + "…"


def _coloured(word: str) -> str:
    return click.style(word, fg=_COLOURS[word]) if word in _COLOURS else word
