"""Work that follows an answer, such as writing its pacing events, and that nobody is waiting for."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

GATHER_SECONDS, BETWEEN_STEPS = 0.01, 0.001
STEP, MOST_WAITING = 4, 64


class Backlog(Generic[T]):
    """Does the work in short steps, which give way while `is_busy` unless too much is waiting."""

    def __init__(self, work: Callable[[list[T]], None], is_busy: Callable[[], bool]) -> None:
        self._work, self._is_busy = work, is_busy
        self._waiting: list[T] = []
        self._timer: asyncio.TimerHandle | None = None

    def add(self, entry: T) -> None:
        self._waiting.append(entry)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(GATHER_SECONDS, self._step)

    def finish(self) -> None:
        self._take(len(self._waiting))

    def _step(self) -> None:
        count, self._timer = max(len(self._waiting) - MOST_WAITING, 0 if self._is_busy() else STEP), None
        if len(self._waiting) > count:
            self._timer = asyncio.get_running_loop().call_later(BETWEEN_STEPS, self._step)
        self._take(count)

    def _take(self, count: int) -> None:
        taken, self._waiting = self._waiting[:count], self._waiting[count:]
        if taken:
            self._work(taken)
