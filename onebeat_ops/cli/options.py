"""Arguments that several commands take, and how a command starts."""

import atexit
import gc
import getpass
import io
import logging
import os
import sys
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from onebeat import durations, severities
from onebeat_ops.cli import terminal

if TYPE_CHECKING:
    from onebeat.runtime import Runtime
    from onebeat_ops.actions import Request


def start(*, tell_outages: bool = False) -> "Runtime":
    """Read the settings. A command that goes on through an outage should tell of it."""
    # Imports make many objects and little garbage. Searching them, above all at exit, would
    # take a fifth of a command's time.
    gc.set_threshold(300_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Not every locale can encode every alert.
        sys.stdout.reconfigure(errors="replace")
    logging.lastResort = _Warnings(logging.WARNING)
    logging.getLogger("onebeat.breaker").disabled = not tell_outages
    from onebeat import runtime

    return runtime.current()


def examples(*commands: str) -> str:
    return "\n".join(["\b", "Examples:", *(f"  onebeat {command}" for command in commands)])


def name(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise ValueError(f"{text!r:.60} is empty or cannot be printed.")
    return text


def request(by: str | None = None) -> "Request":
    """For an action, which the ledger records under `by`, or else under the user's login name."""
    from onebeat_ops.actions import Request

    try:
        return Request(by or getpass.getuser(), "command")
    except (KeyError, OSError):  # A container's user may have no name.
        return Request("unknown", "command")


def moment(text: str) -> float:
    try:
        when = datetime.fromisoformat(text.strip().upper().removesuffix(" UTC"))
    except ValueError:
        raise ValueError(f'{text!r:.60} is not a time such as "2027-01-02 18:00".') from None
    return when.replace(tzinfo=when.tzinfo or UTC).timestamp()


def past(text: str) -> float:
    """A time, or how long ago it was."""
    at = moment(text) if "-" in text[1:] else time.time() - durations.seconds(text)
    if at > time.time():
        raise ValueError(f"{text!r:.60} is in the future.")
    return at


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        terminal.warn(record.getMessage())


def _pair(text: str) -> tuple[str, str]:
    label, equals, value = text.partition("=")
    if not equals or not label.strip():
        raise ValueError(f"{text!r:.60} is not NAME=VALUE.")
    return label.strip(), value.strip()


def _reserve_stdout(_context: click.Context, _option: click.Parameter, as_json: bool) -> bool:
    """A console channel writes to descriptor 1, and must not spoil the JSON."""
    if as_json and sys.stdout is sys.__stdout__:
        sys.stdout = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
    return as_json


as_json = click.option(
    "--json", "as_json", is_flag=True, callback=_reserve_stdout, help="Print JSON."
)
subject = click.option("--subject", metavar="TEXT", help="What it is about, such as an id.")
by = click.option("--by", metavar="NAME", help="Who does it. The default is your login name.")
severity = click.option(
    "--severity", type=severities.read, metavar="P0..P3", help="P0 is the most severe."
)
labels = click.option(
    "--label", "labels", type=_pair, multiple=True, metavar="NAME=VALUE", help="May be repeated."
)
DURATION = click.types.FuncParamType(durations.seconds)
DURATION.name = "duration"
LIMIT = click.IntRange(1, 10_000)
