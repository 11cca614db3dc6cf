"""The compiled pieces of a transformer, in loops that the compiler turns into vector instructions."""

from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import ENTRY_POINT, INLINED
from slatepace.engine.models.weights import NORM_EPSILON

ANY_ORDER = {"reassoc", "contract", "nsz", "arcp", "nnan"}
vectorised = njit(**ENTRY_POINT, fastmath=ANY_ORDER)
_inlined = njit(**INLINED, fastmath=ANY_ORDER)
f32 = np.float32


def _bit_cast(_context: Any, _bits: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(types.float32))

    return types.float32(types.int32), generate


_float_from_bits: Any = intrinsic(_bit_cast)


@vectorised
def exponentiate(logits: Floats) -> None:
    """exp of values up to 0, to float32 rounding. Unlike the C library's, this loop vectorises."""
    for index in range(len(logits)):
        power = (logits[index] if logits[index] > f32(-60) else f32(-60)) * f32(1.4426950408889634)
        whole = np.floor(power + f32(0.5))
        x = (power - whole) * f32(0.6931471805599453)
        tail = f32(1 / 6) + x * (f32(1 / 24) + x * (f32(1 / 120) + x * f32(1 / 720)))
        series = f32(1) + x * (f32(1) + x * (f32(0.5) + x * tail))
        logits[index] = series * _float_from_bits(np.int32((np.int32(whole) + 127) << 23))


@vectorised
def _product(states: Floats, matrix: Floats) -> Floats:
    result = np.empty((len(states), matrix.shape[1]), f32)
    if len(states) == 1:
        np.dot(states[0], matrix, result[0])
    else:
        np.dot(states, matrix, result)
    return result


@vectorised
def linear(states: Floats, matrix: Floats, bias: Floats, floor: float) -> Floats:
    result, least = _product(states, matrix), f32(floor)
    for token in range(len(result)):
        for column in range(len(bias)):
            value = result[token, column] + bias[column]
            result[token, column] = np.fmax(value, least)
    return result


@vectorised
def add_linear(states: Floats, inputs: Floats, matrix: Floats, bias: Floats) -> None:
    change = _product(inputs, matrix)
    for token in range(len(states)):
        for column in range(len(bias)):
            states[token, column] += change[token, column] + bias[column]


@vectorised
def normalised(states: Floats) -> Floats:
    normal, width = np.empty(states.shape, f32), states.shape[1]
    means, scales = np.empty(len(states), f32), np.empty(len(states), f32)
    # Separate passes let the processor overlap one token's sums with the next one's.
    for token in range(len(states)):
        total = f32(0)
        for column in range(width):
            total += states[token, column]
        means[token] = total / f32(width)
    for token in range(len(states)):
        mean, squares = means[token], f32(0)
        for column in range(width):
            squares += (states[token, column] - mean) * (states[token, column] - mean)
        scales[token] = f32(1) / np.sqrt(squares / f32(width) + f32(NORM_EPSILON))
    for token in range(len(states)):
        mean, scale = means[token], scales[token]
        for column in range(width):
            normal[token, column] = (states[token, column] - mean) * scale
    return normal


@vectorised
def gathered(table: Floats, rows: Ints, scale: float) -> Floats:
    picked = np.empty((len(rows), table.shape[1]), f32)
    for place, row in enumerate(rows):
        for column in range(table.shape[1]):
            picked[place, column] = table[row, column] * f32(scale)
    return picked


@_inlined
def dots(table: Floats, rows: Ints, vector: Floats, found: Floats) -> None:
    """`found = table[rows] @ vector`. Four rows go together, and the last is repeated to make up four."""
    last = len(found) - 1
    for first in range(0, len(found), 4):
        second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        a, b, c, d = table[rows[first]], table[rows[second]], table[rows[third]], table[rows[fourth]]
        sum_a = sum_b = sum_c = sum_d = f32(0)
        for column in range(len(vector)):
            sum_a += a[column] * vector[column]
            sum_b += b[column] * vector[column]
            sum_c += c[column] * vector[column]
            sum_d += d[column] * vector[column]
        found[first], found[second], found[third], found[fourth] = sum_a, sum_b, sum_c, sum_d


@_inlined
def _age_and_lower(logits: Floats, slope: np.float32) -> None:
    """Charges each logit for its distance from the last, and brings the highest to 0."""
    top = f32(-1e38)
    for key in range(len(logits)):
        logit = logits[key] = logits[key] - slope * f32(np.int32(len(logits) - 1 - key))
        top = logit if logit > top else top
    for key in range(len(logits)):
        logits[key] -= top


@_inlined
def _total(values: Floats) -> np.float32:
    total = f32(0)
    for index in range(len(values)):
        total += values[index]
    return total


@vectorised
def attend_each(
    queries: Floats, keys: Floats, values: Floats, slope: np.float32, mixed: Floats, first: int
) -> None:
    """One head's causal attention over a whole history, written to `mixed` from column `first`."""
    shares = np.dot(queries, keys.T)
    for query in range(len(shares)):
        _age_and_lower(shares[query][: query + 1], slope)
        later = shares[query][query + 1 :]
        for key in range(len(later)):
            later[key] = -np.inf
    exponentiate(shares.ravel())
    sums = np.dot(shares, values)
    for query in range(len(shares)):
        scale, own = f32(1) / _total(shares[query]), mixed[query][first:]
        for column in range(sums.shape[1]):
            own[column] = sums[query, column] * scale


@vectorised
def attend_last(probes: Floats, past: Floats, slopes: Floats, shares: Floats) -> None:
    """Replaces each head's probe by its weighted mean of `past`, with `shares` as scratch space."""
    for head in range(len(slopes)):
        probe = probes[head]
        np.dot(past, probe, shares)
        _age_and_lower(shares, slopes[head])
        exponentiate(shares)
        scale = f32(1) / _total(shares)
        np.dot(shares, past, probe)
        for column in range(len(probe)):
            probe[column] *= scale
