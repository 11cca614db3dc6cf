"""Tells work that nobody is waiting for when requests are queueing, so that it can give way to them."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

# From a request's fetch to its answer.
SLOW_ROUND = 0.05
LASTS = 0.1
LONGEST_WAIT = 0.1
SLICE, BETWEEN_SLICES = 0.002, 0.005


class Throttle:
    """Holds background work back for a moment after each slow round of requests."""

    def __init__(self) -> None:
        self._ends_at = 0.0

    def note_answers(self, fetched_at: float) -> None:
        if (now := time.monotonic()) - fetched_at > SLOW_ROUND:
            self._ends_at = now + LASTS

    async def give_way(self, at_most: float = LONGEST_WAIT) -> None:
        """Returns when no requests are queueing, or after `at_most` seconds."""
        latest = time.monotonic() + at_most
        while (left := min(self._ends_at, latest) - time.monotonic()) > 0:
            await asyncio.sleep(left)

    async def in_slices(self, steps: Iterable[T]) -> AsyncIterator[T]:
        """Takes the steps a few milliseconds at a time. Any pause comes before a step's result."""
        pause_at = time.monotonic() + SLICE
        for step in steps:
            if time.monotonic() > pause_at:
                await asyncio.sleep(BETWEEN_SLICES)
                await self.give_way()
                pause_at = time.monotonic() + SLICE
            yield step
