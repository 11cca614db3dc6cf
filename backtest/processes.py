"""Runs pieces of Python work on every core, in copies of this process that share what it holds."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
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


def in_processes(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """The result for each item, in order. A copy has no threads, so `work` cannot use a log or torch."""
    workers = min(core_count(), len(items))
    if workers < 2 or sys.platform != "linux" or multiprocessing.current_process().daemon:
        yield from map(work, items)
        return
    # A copy that collected a dead database would wait for its threads for ever.
    gc.freeze()
    processes = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (work,))
    try:
        yield from processes.map(_run, items)
    finally:
        processes.shutdown(cancel_futures=True)
        gc.unfreeze()
