"""Runs pieces of Python work on every core, in copies of this process that share what it holds."""

import gc
import multiprocessing
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

from slatepace.engine.cores import core_count

T = TypeVar("T")
R = TypeVar("R")
_work: Callable[[Any], Any]


def _remember(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work


def _run(item: Any) -> Any:
    return _work(item)


def in_processes(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """The result for each item, in order. A copy has no threads, so `work` cannot use a log or torch."""
    workers = min(core_count(), len(items))
    if workers < 2 or sys.platform != "linux" or multiprocessing.current_process().daemon:
        yield from map(work, items)
        return
    # A copy that collected a dead database would wait for its threads for ever.
    gc.freeze()
    processes = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _remember, (work,))
    try:
        yield from processes.map(_run, items)
    finally:
        processes.shutdown(cancel_futures=True)
        gc.unfreeze()
