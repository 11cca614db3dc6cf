"""Eight float32 values as one, for compiled code. LLVM maps them to the processor's vector registers.

Nothing here checks an index, and an array's last axis must be contiguous.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 8
_FLOAT = ir.FloatType()
_VECTOR, _INTEGERS = ir.VectorType(_FLOAT, LANES), ir.VectorType(ir.IntType(32), LANES)


class _Lanes(types.Type):
    pass


_lanes = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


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


def _call(builder: Any, name: str, result: Any, arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, arguments, fastmath=("reassoc", "nnan", "nsz"))


def _load(_: Any, array: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4, typ=_VECTOR)

    return _lanes(array, place), generate


def _store(_: Any, array: Any, place: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.none(array, place, _lanes), generate


def _spread(_: Any, value: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _INTEGERS(None))

    return _lanes(types.float32), generate


def _multiply_add(_: Any, one: Any, other: Any, start: Any) -> Any:
    return _lanes(_lanes, _lanes, _lanes), lambda _, builder, __, given: _call(
        builder, "fmuladd", _VECTOR, given
    )


def _larger(_: Any, one: Any, other: Any) -> Any:
    return _lanes(_lanes, _lanes), lambda _, builder, __, given: _call(builder, "maxnum", _VECTOR, given)


def _total(_: Any, lanes: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _call(builder, "vector.reduce.fadd", _FLOAT, [_FLOAT(0), *arguments])

    return types.float32(_lanes), generate


def _store_totals(_: Any, array: Any, place: Any, four: Any) -> Any:
    """Writes the totals of four side by side. Adding them up together takes half the instructions."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def added(one: Any, other: Any, left: list[int], right: list[int]) -> Any:
            masks = (ir.VectorType(ir.IntType(32), len(mask))(mask) for mask in (left, right))
            return builder.fadd(*(builder.shuffle_vector(one, other, mask) for mask in masks))

        a, b, c, d = cgutils.unpack_tuple(builder, arguments[2])
        neighbours = [0, 2, 8, 10, 4, 6, 12, 14], [1, 3, 9, 11, 5, 7, 13, 15]
        halves = added(added(a, b, *neighbours), added(c, d, *neighbours), *neighbours)
        totals = added(halves, halves, [0, 1, 2, 3], [4, 5, 6, 7])
        address = builder.bitcast(_address(context, builder, signature, arguments), totals.type.as_pointer())
        builder.store(totals, address, align=4)

    return types.none(array, place, four), generate


def _greatest(_: Any, lanes: Any) -> Any:
    return types.float32(_lanes), lambda _, builder, __, given: _call(
        builder, "vector.reduce.fmax", _FLOAT, given
    )


def _power_of_e(_: Any, lanes: Any) -> Any:
    """For values up to 0, to float32 rounding: a whole power of two, times a series in what is left."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        def call(name: str, *given: Any) -> Any:
            return _call(
                builder,
                name,
                _VECTOR,
                [_VECTOR([each] * LANES) if type(each) is float else each for each in given],
            )

        twos = builder.fmul(call("maxnum", arguments[0], -60.0), _VECTOR([1 / math.log(2)] * LANES))
        whole = call("rint", twos)
        rest, series = builder.fsub(twos, whole), _VECTOR(None)
        for degree in range(6, -1, -1):
            coefficient = math.log(2) ** degree / math.factorial(degree)
            series = call("fmuladd", series, rest, coefficient)
        exponent = builder.add(builder.fptosi(whole, _INTEGERS), _INTEGERS([127] * LANES))
        return builder.fmul(series, builder.bitcast(builder.shl(exponent, _INTEGERS([23] * LANES)), _VECTOR))

    return _lanes(_lanes), generate


load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
spread: Any = intrinsic(_spread)
multiply_add: Any = intrinsic(_multiply_add)
larger: Any = intrinsic(_larger)
total: Any = intrinsic(_total)
store_totals: Any = intrinsic(_store_totals)
greatest: Any = intrinsic(_greatest)
power_of_e: Any = intrinsic(_power_of_e)
