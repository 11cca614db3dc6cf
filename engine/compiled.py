"""Decorators that compile inner loops with numba, without making the caller wait for the compiler.

Until a function's code is in the cache, a call runs it as plain Python while another process compiles it.
So a compiled function must give the same result either way: mind that numpy keeps a float32 narrow beside
a Python float, where numba widens it.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, ParamSpec, TypeVar, cast

from numba.core import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from slatepace.engine import compiler_process, interpreter
from slatepace.engine.code_cache import CodeCache

P = ParamSpec("P")
R = TypeVar("R")
SHARED: dict[str, Any] = {"nopython": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
ANY_ORDER = {"reassoc", "contract", "nsz", "arcp", "nnan"}
_waits = ContextVar("waits", default=os.environ.get("SLATEPACE_WAIT_FOR_COMPILER") == "1")


@contextmanager
def waiting_for_compiler() -> Iterator[None]:
    """Within it, this thread's calls wait for their code to be compiled."""
    token = _waits.set(True)
    try:
        yield
    finally:
        _waits.reset(token)


class _HelperLibrary(JITCodeLibrary):
    """A helper's code, kept only to be copied into its callers.

    numba would optimise it and make machine code of it again at each level of calls, which more than
    doubles the time to compile.
    """

    def _optimize_final_module(self) -> None:
        library: Any = self
        library._shared_module = library._final_module.clone()
        for module, linkage in (
            (library._shared_module, "linkonce_odr"),
            (library._final_module, "available_externally"),
        ):
            for function in module.functions:
                if not function.is_declaration:
                    function.linkage = linkage


class _HelperCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, _: None, *rest: Any) -> None:
        super().__init__(typing, target, _HelperLibrary(target.codegen(), "helper"), *rest)


class _Helper(CPUDispatcher):
    """A function as compiled code calls it. A call from Python is always interpreted."""

    def __init__(self, function: Callable, **options: Any) -> None:
        options |= SHARED | {"no_cpython_wrapper": True}
        super().__init__(function, targetoptions=options, pipeline_class=_HelperCompiler)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        # numba would compile it again for each constant that it is called with.
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)

    def __call__(self, *arguments: Any) -> Any:
        interpreter.check_time()
        return self.py_func(*arguments)


class EntryPoint(CPUDispatcher):
    """A compiled function that Python may call."""

    def __init__(self, function: Callable, fastmath: set[str] | bool) -> None:
        super().__init__(function, targetoptions=SHARED | {"nogil": True, "fastmath": fastmath})
        self._cache, self._helper = CodeCache(self), _Helper(function, fastmath=fastmath)

    @property
    def _numba_type_(self) -> Any:
        return self._helper._numba_type_

    def compile(self, sig: Any) -> Any:
        with global_compiler_lock, self._cache.locked(sig):
            return super().compile(sig)

    def _compile_for_args(self, *arguments: Any) -> Callable:
        """numba calls this when it has no code for the arguments' types, and then calls the result."""
        if interpreter.is_running():
            return self._helper
        signature = tuple(map(self.typeof_pyval, arguments))
        if _waits.get() or self._cache.find(signature) or not compiler_process.request(self, signature):
            return self.compile(signature)
        return partial(interpreter.run, self.py_func, lambda: self.compile(signature))


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    """Compiles a function that Python or compiled code may call. It can have no default arguments."""
    return cast(Callable[P, R], EntryPoint(function, False))


def vectorised(function: Callable[P, R]) -> Callable[P, R]:
    """As `compiled`, but takes sums in any order and assumes no NaN, which vector instructions need."""
    return cast(Callable[P, R], EntryPoint(function, ANY_ORDER))


def compiled_in_place(function: Callable[P, R]) -> Callable[P, R]:
    """Compiles a helper that allocates nothing, and so need not count references to its arrays."""
    return cast(Callable[P, R], _Helper(function, _nrt=False, fastmath=False))


def vectorised_in_place(function: Callable[P, R]) -> Callable[P, R]:
    """As `compiled_in_place`, with the freedoms of `vectorised`."""
    return cast(Callable[P, R], _Helper(function, _nrt=False, fastmath=ANY_ORDER))


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """As `compiled_in_place`, for the innermost loops, where a call would copy a whole pool to the stack."""
    return cast(Callable[P, R], _Helper(function, _nrt=False, forceinline=True))
