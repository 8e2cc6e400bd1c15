"""Waiting for a condition, and failing loudly when it does not come."""

import contextlib
import time
from collections.abc import Callable
from typing import TypeVar

import psutil

T = TypeVar("T")
POLL_SECONDS = 0.025
SLACK = 8  # Seconds added to each promised deadline, for a busy machine.


def wait_for(condition: Callable[[], T], timeout: float = 30, what: str = "the condition") -> T:
    """Return the condition's first true value."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s for {what}; the last value was {value!r}")
        time.sleep(POLL_SECONDS)
    return value


def holds_for(condition: Callable[[], object], seconds: float, what: str = "the condition") -> None:
    """Show that something does not happen, such as a second delivery."""
    __tracebackhide__ = True
    start = time.monotonic()
    while condition():
        if time.monotonic() - start > seconds:
            return
        time.sleep(POLL_SECONDS)
    raise AssertionError(f"After {time.monotonic() - start:.1f} s, {what} no longer held")


def still_running(processes: list[psutil.Process]) -> list[psutil.Process]:
    """A container's first process may never reap orphans, so those count as ended."""
    running = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running.append(process)
    return running
