"""Builds fronts in a subprocess, so that a search never holds up a request."""

import asyncio
import logging
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from slatepace.agents.front import build_encoded

log = logging.getLogger(__name__)


def _yield_to_the_worker() -> None:
    """Runs in the subprocess: it takes only spare CPU, and ends with the worker even after a kill -9."""
    os.nice(19)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    worker = multiprocessing.parent_process()
    assert worker is not None

    def follow() -> None:
        worker.join()
        os._exit(0)

    threading.Thread(target=follow, daemon=True).start()


class Builder:
    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    async def build(self, job: bytes) -> bytes | None:
        """The front as JSON, or None if the search failed: the last front then stays."""
        if self._pool is None:
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _yield_to_the_worker)
        try:
            return await asyncio.wrap_future(self._pool.submit(build_encoded, job))
        except Exception as error:
            log.exception("a front could not be built")
            if isinstance(error, BrokenProcessPool):
                self._pool = None
            return None

    def close(self) -> None:
        for process in multiprocessing.active_children():
            process.kill()
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
