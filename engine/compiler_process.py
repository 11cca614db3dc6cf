"""A process that compiles functions into the cache while its parent goes on.

A thread would hold the interpreter's lock for half the time, and would lose its work when a short script
ends. This process finishes what it was asked for, and then exits.
"""

import os
import pickle
import pkgutil
import queue
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from slatepace.engine.code_cache import writable_folder

IDLE_SECONDS = 3
_lock = threading.Lock()
_process: Any = None
_requested: set[tuple[str, tuple]] = set()


def request(function: Any, signature: tuple) -> bool:
    """Asks for a function to be compiled. False if this process has to do that itself."""
    global _process
    job = f"{function.__module__}:{function.__qualname__}", signature
    with _lock, suppress(OSError):
        if not sys.executable or not writable_folder() or (_process and _process.poll()):
            return False
        if not _process or _process.returncode == 0:
            _requested.clear()
            _process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            )
        if job not in _requested:
            _requested.add(job)
            _process.stdin.write(pickle.dumps(pickle.dumps(job)))
        return True
    return False


def _main() -> None:
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def read() -> None:
        with suppress(EOFError), os.fdopen(0, "rb") as pipe:
            while True:
                jobs.put(pickle.load(pipe))
        jobs.put(b"")

    # The pipe is emptied at once, so that the parent never waits to write.
    threading.Thread(target=read, daemon=True).start()
    with suppress(queue.Empty):
        while job := jobs.get(timeout=IDLE_SECONDS):
            name, signature = pickle.loads(job)
            pkgutil.resolve_name(name).compile(signature)


if __name__ == "__main__":
    _main()
