"""How inner loops are compiled."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba

P = ParamSpec("P")
R = TypeVar("R")
SHARED: dict[str, Any] = {"no_cfunc_wrapper": True, "error_model": "numpy"}
ENTRY_POINT: dict[str, Any] = SHARED | {"cache": True, "nogil": True}
HELPER: dict[str, Any] = SHARED | {"_nrt": False, "no_cpython_wrapper": True}
INLINED: dict[str, Any] = HELPER | {"forceinline": True}
ANY_ORDER = {"reassoc", "contract", "nsz", "arcp", "nnan"}


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    return cast(Callable[P, R], numba.njit(**ENTRY_POINT)(function))


def compiled_in_place(function: Callable[P, R]) -> Callable[P, R]:
    """For helpers that allocate nothing and that only compiled code calls.

    Counting references to their arrays would cost more than their work, and entry points from Python
    would double the time to compile.
    """
    return cast(Callable[P, R], numba.njit(**HELPER)(function))


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """For such helpers in the innermost loops: a call would copy every field of a pool to the stack."""
    return cast(Callable[P, R], numba.njit(**INLINED)(function))


def vectorised(function: Callable[P, R]) -> Callable[P, R]:
    """Lets sums be taken in any order, which vector instructions need."""
    return cast(Callable[P, R], numba.njit(**ENTRY_POINT, fastmath=ANY_ORDER)(function))


def vectorised_in_place(function: Callable[P, R]) -> Callable[P, R]:
    return cast(Callable[P, R], numba.njit(**HELPER, fastmath=ANY_ORDER)(function))
