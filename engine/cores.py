"""Spreads compiled work, which needs no interpreter lock, over the cores that this process may use."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
_helpers = ContextVar[tuple[ThreadPoolExecutor, int] | None]("helpers", default=None)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def on_every_core() -> Iterator[None]:
    """Within it, this thread's calls of `spread` use threads. A server leaves its cores to other workers."""
    with ThreadPoolExecutor(cores := core_count()) as threads:
        token = _helpers.set((threads, cores))
        try:
            yield
        finally:
            _helpers.reset(token)


def spread(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """The result for each item, in order."""
    if not (helpers := _helpers.get()):
        return [work(item) for item in items]
    (threads, cores), numbers, results = helpers, iter(range(len(items))), dict[int, R]()

    def take_turns() -> None:
        for number in numbers:
            results[number] = work(items[number])

    others = [threads.submit(take_turns) for _ in range(min(cores, len(items)) - 1)]
    take_turns()
    for other in others:
        if not other.cancel():
            other.result()
    return [results[number] for number in range(len(items))]
