"""How inner loops are compiled."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba

P = ParamSpec("P")
R = TypeVar("R")
SHARED: dict[str, Any] = {"no_cfunc_wrapper": True, "error_model": "numpy"}
HELPER: dict[str, Any] = SHARED | {"_nrt": False, "no_cpython_wrapper": True}
ANY_ORDER = {"reassoc", "contract", "nsz", "arcp", "nnan"}
SOURCE_DIGEST = hashlib.sha256(
    b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py"))))
).digest()


def _entry_point(function: Callable[P, R], fastmath: set[str] | bool) -> Callable[P, R]:
    dispatcher: Any = numba.njit(**SHARED, cache=True, nogil=True, fastmath=fastmath)(function)
    # numba looks only at the function's own file, and after an upgrade would run old copies of its helpers.
    dispatcher._cache._cache_file._source_stamp = SOURCE_DIGEST
    return cast(Callable[P, R], dispatcher)


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    return _entry_point(function, False)


def vectorised(function: Callable[P, R]) -> Callable[P, R]:
    """Lets sums be taken in any order and assumes no NaN, which vector instructions need."""
    return _entry_point(function, ANY_ORDER)


def compiled_in_place(function: Callable[P, R]) -> Callable[P, R]:
    """For helpers that allocate nothing and that only compiled code calls.

    Counting references to their arrays would cost more than their work, and entry points from Python
    would double the time to compile.
    """
    return cast(Callable[P, R], numba.njit(**HELPER, fastmath=False)(function))


def vectorised_in_place(function: Callable[P, R]) -> Callable[P, R]:
    return cast(Callable[P, R], numba.njit(**HELPER, fastmath=ANY_ORDER)(function))


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """For such helpers in the innermost loops: a call would copy every field of a pool to the stack."""
    return cast(Callable[P, R], numba.njit(**HELPER, forceinline=True)(function))
