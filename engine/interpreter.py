"""Runs compiled functions as plain Python, for the few seconds in which that beats waiting."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

# A call on more array elements than this would use up the time on its own.
MOST_ELEMENTS = 2_000_000
# For the whole process. A job that needs more is big, and gains by waiting.
seconds_left = 5.0


class _Thread(threading.local):
    deadline = math.inf


_thread = _Thread()


def is_running() -> bool:
    return _thread.deadline < math.inf


def check_time() -> None:
    if time.monotonic() > _thread.deadline:
        raise TimeoutError


def _arrays_in(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, tuple):
        for part in value:
            yield from _arrays_in(part)


def _with_python_numbers(value: Any) -> Any:
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_with_python_numbers, value))
    return value.item() if isinstance(value, np.generic) else value


def run(function: Callable, wait_for_code: Callable[[], Callable], *arguments: Any) -> Any:
    """The function's result. If time runs out, its writes are undone and the compiled code is called."""
    global seconds_left
    arrays, began = list(_arrays_in(arguments)), time.monotonic()
    if seconds_left > 0 and sum(array.size for array in arrays) <= MOST_ELEMENTS:
        originals = [array.copy() for array in arrays]
        _thread.deadline = began + seconds_left
        try:
            with np.errstate(all="ignore"):
                return _with_python_numbers(function(*arguments))
        # Python also refuses some divisions and overflows that compiled code allows.
        except (TimeoutError, ArithmeticError):
            for array, original in zip(arrays, originals, strict=True):
                if array.tobytes() != original.tobytes():
                    array[...] = original
        finally:
            _thread.deadline = math.inf
            seconds_left -= time.monotonic() - began
    return wait_for_code()(*arguments)
