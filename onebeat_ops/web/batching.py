"""Group commit for an event loop: the callers that wait together share one call on a thread."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# One batch can use the processor while the other waits for a store. More would only queue for the
# ledger, until that looked like its outage.
_THREADS = 2
_PATIENCE = 0.05


class Batcher(Generic[Item, Result]):
    """`work` gives a result for each item. Items share a batch while their sizes fit `largest`.

    The next batch starts when the last one ends, has left items out, or has taken too long.
    """

    def __init__(self, work: Callable[[list[Item]], Sequence[Result]], largest: int) -> None:
        self._work, self._largest = work, largest
        self._threads = ThreadPoolExecutor(_THREADS, "onebeat-batch")
        self._waiting: deque[tuple[Item, int, asyncio.Future[Result]]] = deque()
        self._running = 0
        self._next_start: asyncio.Handle | None = None

    def submit(self, item: Item, size: int) -> "asyncio.Future[Result]":
        loop = asyncio.get_running_loop()
        self._waiting.append((item, size, result := loop.create_future()))
        self._next_start = self._next_start or loop.call_soon(self._start)
        return result

    def _start(self) -> None:
        loop = asyncio.get_running_loop()
        if self._next_start:
            self._next_start.cancel()
        self._next_start = None
        while self._waiting and self._running < _THREADS:
            items: list[Item] = []
            results, room = [], self._largest
            while self._waiting and (not items or self._waiting[0][1] <= room):
                item, size, result = self._waiting.popleft()
                items.append(item)
                results.append(result)
                room -= size
            self._running += 1
            self._threads.submit(self._run, loop, items, results)
            self._next_start = self._next_start or loop.call_later(_PATIENCE, self._start)

    def _run(
        self,
        loop: asyncio.AbstractEventLoop,
        items: list[Item],
        results: "Sequence[asyncio.Future[Result]]",
    ) -> None:
        try:
            outcome: Sequence[Result] | Exception = self._work(items)
        except Exception as error:
            outcome = error
        loop.call_soon_threadsafe(self._finish, results, outcome)

    def _finish(
        self, results: "Sequence[asyncio.Future[Result]]", outcome: Sequence[Result] | Exception
    ) -> None:
        self._running -= 1
        for position, result in enumerate(results):
            if result.cancelled():
                continue
            if isinstance(outcome, Exception):
                result.set_exception(outcome)
            else:
                result.set_result(outcome[position])
        self._start()
