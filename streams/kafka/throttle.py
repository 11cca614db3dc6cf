"""Tells work that nobody is waiting for when requests are queueing, so that it can give way to them."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

T = TypeVar("T")

# From a request's fetch to its answer.
SLOW_ROUND = 0.05
LASTS = 0.1
LONGEST_WAIT = 0.1
SLICE, BETWEEN_SLICES = 0.001, 0.002


class Throttle:
    """Holds background work back during a round of requests, and for a moment after a slow one."""

    def __init__(self) -> None:
        self._ends_at = 0.0
        self._between_rounds = asyncio.Event()
        self._between_rounds.set()

    @contextmanager
    def round_of_requests(self) -> Iterator[None]:
        """A round lets other tasks run at each of its steps. They do less harm in the wait for the next."""
        self._between_rounds.clear()
        try:
            yield
        finally:
            self._between_rounds.set()

    def note_answers(self, fetched_at: float) -> None:
        if (now := time.monotonic()) - fetched_at > SLOW_ROUND:
            self._ends_at = now + LASTS

    async def give_way(self, at_most: float = LONGEST_WAIT) -> None:
        """Returns when no requests are queueing, or after `at_most` seconds."""
        latest = time.monotonic() + at_most
        while (left := min(self._ends_at, latest) - time.monotonic()) > 0:
            await asyncio.sleep(left)
        if not self._between_rounds.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(min(latest - time.monotonic(), SLOW_ROUND)):
                    await self._between_rounds.wait()

    async def in_slices(self, steps: Iterable[T]) -> AsyncIterator[T]:
        """Takes the steps a few milliseconds at a time. Any pause comes before a step's result."""
        pause_at = time.monotonic() + SLICE
        for step in steps:
            if time.monotonic() > pause_at:
                await asyncio.sleep(BETWEEN_SLICES)
                await self.give_way()
                pause_at = time.monotonic() + SLICE
            yield step
