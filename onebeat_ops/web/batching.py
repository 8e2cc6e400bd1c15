"""Group commit for an event loop: the callers that wait together share one call on a thread."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREADS = 16
# A batch that is huge, or has met a store that hangs, holds up the next for only this long.
_PATIENCE = 0.05


class Batcher(Generic[Item, Result]):
    """`work` gives a result for each item. Items share a batch while their sizes fit `largest`."""

    def __init__(self, work: Callable[[list[Item]], Sequence[Result]], largest: int) -> None:
        self._work, self._largest = work, largest
        self._threads = ThreadPoolExecutor(_THREADS, "onebeat-batch")
        self._waiting: deque[tuple[Item, int, asyncio.Future[Result]]] = deque()
        self._next_start: asyncio.Handle | None = None

    def submit(self, item: Item, size: int) -> "asyncio.Future[Result]":
        loop = asyncio.get_running_loop()
        self._waiting.append((item, size, result := loop.create_future()))
        self._next_start = self._next_start or loop.call_soon(self._start, loop)
        return result

    def _start(self, loop: asyncio.AbstractEventLoop) -> None:
        items: list[Item] = []
        results, room, self._next_start = [], self._largest, None
        while self._waiting and (not items or self._waiting[0][1] <= room):
            item, size, result = self._waiting.popleft()
            items.append(item)
            results.append(result)
            room -= size
        if items:
            self._next_start = timer = loop.call_later(_PATIENCE, self._start, loop)
            self._threads.submit(
                self._run, items, partial(self._finish, loop, timer, results), loop
            )

    def _run(
        self,
        items: list[Item],
        finish: Callable[[Sequence[Result] | Exception], None],
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        try:
            outcome: Sequence[Result] | Exception = self._work(items)
        except Exception as error:
            outcome = error
        loop.call_soon_threadsafe(finish, outcome)

    def _finish(
        self,
        loop: asyncio.AbstractEventLoop,
        timer: asyncio.Handle,
        results: "Sequence[asyncio.Future[Result]]",
        outcome: Sequence[Result] | Exception,
    ) -> None:
        for position, result in enumerate(results):
            if result.cancelled():
                continue
            if isinstance(outcome, Exception):
                result.set_exception(outcome)
            else:
                result.set_result(outcome[position])
        if self._next_start is timer:
            timer.cancel()
            self._start(loop)
