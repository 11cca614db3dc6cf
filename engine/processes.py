"""Runs pieces of Python work on every core, in copies of this process that share what it holds."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from slatepace.engine.cores import core_count

T = TypeVar("T")
R = TypeVar("R")
_work: Callable[[Any], Any]


def _start(work: Callable[[Any], Any]) -> None:
    """A copy ends silently on Ctrl-C, and does not outlive a parent that is killed."""
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(item: Any) -> Any:
    return _work(item)


def most_processes() -> int:
    """One for each core, or 1 where this process cannot be copied."""
    return core_count() if sys.platform == "linux" and not multiprocessing.current_process().daemon else 1


@contextmanager
def _copies(count: int, work: Callable[[Any], Any]) -> Iterator[ProcessPoolExecutor]:
    # A copy that collected a dead database would wait for its threads for ever.
    gc.freeze()
    processes = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start, (work,))
    try:
        yield processes
    finally:
        processes.shutdown(cancel_futures=True)
        gc.unfreeze()


def in_processes(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """The result for each item, in order. A copy has no threads, so `work` cannot use a log or torch."""
    if (count := min(most_processes(), len(items))) < 2:
        yield from map(work, items)
        return
    with _copies(count, work) as processes:
        yield from processes.map(_run, items)


@contextmanager
def alongside(work: Callable[[T], R], items: Sequence[T]) -> Iterator[Iterator[R]]:
    """As `in_processes`, but each item has a copy of its own, and this process goes on meanwhile."""
    with ExitStack() as stack:
        results = [stack.enter_context(_copies(1, work)).submit(_run, item) for item in items]
        yield map(Future.result, results)
