"""How inner loops are compiled."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from slatepace.engine.code_cache import CodeCache

P = ParamSpec("P")
R = TypeVar("R")
SHARED: dict[str, Any] = {"nopython": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
HELPER: dict[str, Any] = SHARED | {"_nrt": False, "no_cpython_wrapper": True}
ANY_ORDER = {"reassoc", "contract", "nsz", "arcp", "nnan"}


class EntryPoint(CPUDispatcher):
    """A compiled function that Python may call."""

    def __init__(self, function: Callable, fastmath: set[str] | bool) -> None:
        super().__init__(function, targetoptions=SHARED | {"nogil": True, "fastmath": fastmath})
        self._cache = CodeCache(self)

    def compile(self, sig: Any) -> Any:
        with global_compiler_lock, self._cache.locked(sig):
            return super().compile(sig)


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    return cast(Callable[P, R], EntryPoint(function, False))


def vectorised(function: Callable[P, R]) -> Callable[P, R]:
    """Lets sums be taken in any order and assumes no NaN, which vector instructions need."""
    return cast(Callable[P, R], EntryPoint(function, ANY_ORDER))


def compiled_in_place(function: Callable[P, R]) -> Callable[P, R]:
    """For helpers that allocate nothing and that only compiled code calls.

    Counting references to their arrays would cost more than their work, and entry points from Python
    would double the time to compile.
    """
    return cast(Callable[P, R], numba.jit(**HELPER, fastmath=False)(function))


def vectorised_in_place(function: Callable[P, R]) -> Callable[P, R]:
    return cast(Callable[P, R], numba.jit(**HELPER, fastmath=ANY_ORDER)(function))


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """For such helpers in the innermost loops: a call would copy every field of a pool to the stack."""
    return cast(Callable[P, R], numba.jit(**HELPER, forceinline=True)(function))
