"""Causal attention with a penalty for age, for a whole history and for its newest token."""

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled_in_place, inlined
from slatepace.engine.models.products import NO_FLOOR, REPLACE, TILE_COLUMNS, TILE_ROWS, dots, f32, product
from slatepace.engine.models.simd import (
    VECTOR_SIZE,
    greatest,
    larger,
    load,
    multiply_add,
    power_of_e,
    spread,
    store,
    total,
)


@inlined
def padded_length(length: int) -> int:
    """The length rounded up to whole tiles."""
    return (length + TILE_COLUMNS - 1) // TILE_COLUMNS * TILE_COLUMNS


@inlined
def _softmax(shares: Floats, row: int, length: int) -> None:
    end, top, sums = (length + VECTOR_SIZE - 1) // VECTOR_SIZE * VECTOR_SIZE, spread(NO_FLOOR), spread(0)
    for key in range(length, end):
        shares[row, key] = NO_FLOOR
    for at in range(0, end, VECTOR_SIZE):
        top = larger(top, load(shares, (row, at)))
    lowered, one = spread(-greatest(top)), spread(1)
    for at in range(0, end, VECTOR_SIZE):
        powers = power_of_e(multiply_add(load(shares, (row, at)), one, lowered))
        store(shares, (row, at), powers)
        sums = multiply_add(powers, one, sums)
    scale = spread(f32(1) / total(sums))
    for at in range(0, end, VECTOR_SIZE):
        store(shares, (row, at), multiply_add(load(shares, (row, at)), scale, spread(0)))


@compiled_in_place
def attend_each(
    queries: Floats, keys: Floats, values: Floats, slope: float, mixed: Floats, scratch: Floats, zeros: Floats
) -> None:
    """One head over a history. `scratch` has a row for each column of `keys`, and TILE_ROWS + 1 more."""
    (length, size), scale = keys.shape, f32(1 / np.sqrt(keys.shape[1]))
    turned, shares, youth = scratch[:size], scratch[size : size + TILE_ROWS], scratch[size + TILE_ROWS]
    for key in range(length):
        youth[key] = slope * (key + 1 - length)
        for column in range(size):
            turned[column, key] = keys[key, column] * scale
    for tile in range(0, length, TILE_ROWS):
        # The last tile overlaps the one before, since whole tiles are quicker.
        first, end = max(min(tile, length - TILE_ROWS), 0), min(tile + TILE_ROWS, length)
        product(queries[first:end], turned, youth[: padded_length(end)], shares, NO_FLOOR, REPLACE)
        for query in range(first, end):
            _softmax(shares, query - first, query + 1)
            for key in range(query + 1, end):
                shares[query - first, key] = 0
        product(shares[: end - first], values[:end], zeros[:size], mixed[first:end], NO_FLOOR, REPLACE)


@compiled_in_place
def attend_last(
    probes: Floats, past: Floats, slopes: Floats, shares: Floats, counting: Ints, zeros: Floats
) -> None:
    """Replaces each head's probe by its weighted mean of `past`. `counting` is 0, 1, 2 and so on."""
    for head, slope in enumerate(slopes):
        logits = shares[head][: len(past)]
        dots(past, counting, probes[head], logits)
        for key in range(len(past)):
            logits[key] -= slope * f32(np.int32(len(past) - 1 - key))
    for head in range(len(slopes)):
        _softmax(shares, head, len(past))
    product(shares, past, zeros, probes, NO_FLOOR, REPLACE)
