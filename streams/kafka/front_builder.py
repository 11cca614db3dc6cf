"""Builds fronts in a subprocess, so that a search never holds up a request.

Jobs and fronts cross its pipes with their length in front. It ends when they close, even after a kill -9.
"""

import asyncio
import logging
import os
import signal
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress

from slatepace.agents.front_job import FrontJob, build_encoded

log = logging.getLogger(__name__)

LENGTH_BYTES = 8
NICENESS = 10


def _framed(message: bytes) -> bytes:
    return len(message).to_bytes(LENGTH_BYTES) + message


class FrontBuilder:
    """The subprocess, which is started for the first job and again after a failure."""

    def __init__(self) -> None:
        self._process: Process | None = None

    async def build(self, job: FrontJob) -> bytes | None:
        """The front as JSON, or None if the search failed: the last front then stays."""
        # This takes several milliseconds, which a thread shares with the requests.
        message = await asyncio.to_thread(lambda: _framed(job.encode()))
        if self._process is None:
            command = sys.executable, "-P", "-m", __name__
            self._process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
        jobs, fronts = self._process.stdin, self._process.stdout
        assert jobs and fronts
        try:
            jobs.write(message)
            await jobs.drain()
            return await fronts.readexactly(int.from_bytes(await fronts.readexactly(LENGTH_BYTES)))
        except (asyncio.IncompleteReadError, ConnectionError):
            log.error("a front could not be built: its process ended with %s", await self._process.wait())
            self._process = None
            return None

    def close(self) -> None:
        if self._process is not None and self._process.returncode is None:
            self._process.kill()


if __name__ == "__main__":
    os.nice(NICENESS)
    # On Linux, this also gives the core up the moment that anything else wants it.
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    while length := int.from_bytes(sys.stdin.buffer.read(LENGTH_BYTES)):
        sys.stdout.buffer.write(_framed(build_encoded(sys.stdin.buffer.read(length))))
        sys.stdout.buffer.flush()
