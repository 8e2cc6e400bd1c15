"""For an app's own unit tests. Nothing here needs a server or settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from onebeat.jobs.job import Window, pinned_window, running_window

__all__ = ["window"]


@contextmanager
def window(start: datetime, end: datetime) -> Iterator[Window]:
    """In this block every call of a `WindowTask` runs its body, with this `current_window()`."""
    for moment in (start, end):
        if not isinstance(moment, datetime) or moment.utcoffset() is None:
            raise ValueError(f"a window needs datetimes with a time zone, not {moment!r:.60}")
    if start > end:
        raise ValueError("a window cannot start after its end")
    span = Window(start.astimezone(UTC), end.astimezone(UTC))
    pinned, running = pinned_window.set(span), running_window.set(span)
    try:
        yield span
    finally:
        pinned_window.reset(pinned)
        running_window.reset(running)
