"""How inner loops are compiled."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba

P = ParamSpec("P")
R = TypeVar("R")


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    options = {"cache": True, "nogil": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    return cast(Callable[P, R], numba.njit(**options)(function))


def compiled_in_place(function: Callable[P, R]) -> Callable[P, R]:
    """For helpers that allocate nothing and that only compiled code calls.

    Counting references to their arrays would cost more than their work, and entry points from Python
    would double the time to compile.
    """
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    return cast(Callable[P, R], numba.njit(**options)(function))
