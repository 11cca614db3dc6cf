"""Operations on vectors of eight float32 values, which LLVM maps to the processor's vector registers.

Each is a numpy function, for the interpreter, with the instructions that stand for it in compiled code.
Those check no index, and an array's last axis must be contiguous.
"""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from slatepace.engine.arrays import Floats

F = TypeVar("F", bound=Callable)
VECTOR_SIZE = 8
_FLOAT = ir.FloatType()
_VECTOR, _INTEGERS = ir.VectorType(_FLOAT, VECTOR_SIZE), ir.VectorType(ir.IntType(32), VECTOR_SIZE)


class _VectorType(types.Type):
    pass


_vector = _VectorType("vector")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _compiled_as(generate: Callable, result: Any) -> Callable[[F], F]:
    def register(function: F) -> F:
        type_callable(function)(lambda _: wraps(function)(lambda *_: result))
        lower_builtin(function, types.VarArg(types.Any))(generate)
        return function

    return register


def _call(builder: Any, name: str, result: Any, arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{VECTOR_SIZE}f32")
    return builder.call(function, arguments, fastmath=("reassoc", "nnan", "nsz"))


def _instruction(name: str, result: Any, *first: Any) -> Callable:
    return lambda _, builder, __, arguments: _call(builder, name, result, [*first, *arguments])


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind, place = signature.args[:2]
    indices = [
        context.cast(builder, index, index_kind, types.intp)
        for index, index_kind in zip(cgutils.unpack_tuple(builder, arguments[1]), place, strict=True)
    ]
    array = context.make_array(kind)(context, builder, arguments[0])
    return builder.bitcast(
        cgutils.get_item_pointer(context, builder, kind, array, indices), _VECTOR.as_pointer()
    )


def _load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(_address(context, builder, signature, arguments), align=4, typ=_VECTOR)


@_compiled_as(_load, _vector)
def load(array: Floats, place: tuple) -> Any:
    return array[place[:-1]][place[-1] : place[-1] + VECTOR_SIZE].copy()


def _store(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)


@_compiled_as(_store, types.none)
def store(array: Floats, place: tuple, vector: Any) -> None:
    array[place[:-1]][place[-1] : place[-1] + VECTOR_SIZE] = vector


def _spread(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    value = context.cast(builder, arguments[0], signature.args[0], types.float32)
    first = builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


@_compiled_as(_spread, _vector)
def spread(value: Any) -> Any:
    """A vector with this value in every place."""
    return np.full(VECTOR_SIZE, value, np.float32)


@_compiled_as(_instruction("fmuladd", _VECTOR), _vector)
def multiply_add(one: Any, other: Any, start: Any) -> Any:
    return one * other + start


@_compiled_as(_instruction("maxnum", _VECTOR), _vector)
def larger(one: Any, other: Any) -> Any:
    return np.maximum(one, other)


@_compiled_as(_instruction("vector.reduce.fadd", _FLOAT, _FLOAT(0)), types.float32)
def total(vector: Any) -> Any:
    return vector.sum()


@_compiled_as(_instruction("vector.reduce.fmax", _FLOAT), types.float32)
def greatest(vector: Any) -> Any:
    return vector.max()


def _store_totals(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    def added(one: Any, other: Any, left: list[int], right: list[int]) -> Any:
        masks = (ir.VectorType(ir.IntType(32), len(mask))(mask) for mask in (left, right))
        return builder.fadd(*(builder.shuffle_vector(one, other, mask) for mask in masks))

    a, b, c, d = cgutils.unpack_tuple(builder, arguments[2])
    neighbours = [0, 2, 8, 10, 4, 6, 12, 14], [1, 3, 9, 11, 5, 7, 13, 15]
    halves = added(added(a, b, *neighbours), added(c, d, *neighbours), *neighbours)
    totals = added(halves, halves, [0, 1, 2, 3], [4, 5, 6, 7])
    address = builder.bitcast(_address(context, builder, signature, arguments), totals.type.as_pointer())
    builder.store(totals, address, align=4)


@_compiled_as(_store_totals, types.none)
def store_totals(array: Floats, place: tuple, four: tuple) -> None:
    """Writes the totals of four vectors side by side. Adding them up together takes half the instructions."""
    array[place[:-1]][place[-1] : place[-1] + 4] = np.sum(four, axis=1)


def _power_of_e(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
    """A whole power of two, times a series in what is left."""

    def constant(value: float) -> Any:
        return _VECTOR([value] * VECTOR_SIZE)

    floored = _call(builder, "maxnum", _VECTOR, [arguments[0], constant(-60.0)])
    twos = builder.fmul(floored, constant(1 / math.log(2)))
    whole = _call(builder, "rint", _VECTOR, [twos])
    rest, series = builder.fsub(twos, whole), _VECTOR(None)
    for degree in range(6, -1, -1):
        coefficient = constant(math.log(2) ** degree / math.factorial(degree))
        series = _call(builder, "fmuladd", _VECTOR, [series, rest, coefficient])
    exponent = builder.add(builder.fptosi(whole, _INTEGERS), _INTEGERS([127] * VECTOR_SIZE))
    return builder.fmul(
        series, builder.bitcast(builder.shl(exponent, _INTEGERS([23] * VECTOR_SIZE)), _VECTOR)
    )


@_compiled_as(_power_of_e, _vector)
def power_of_e(vector: Any) -> Any:
    """The exponential of values up to 0, to float32 rounding."""
    return np.exp(vector)
