"""Products of small matrices. BLAS would spend as long copying them into its own layout as multiplying."""

from typing import Any

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled_in_place, inlined
from slatepace.engine.models.simd import VECTOR_SIZE, larger, load, multiply_add, spread, store, store_totals

f32 = np.float32
NO_FLOOR = f32(-3e38)
REPLACE, ADD = False, True
# Both shapes of tile keep eight sums going, which is what hides the time that each addition takes.
TILE_ROWS, TILE_COLUMNS, STRIP_COLUMNS = 4, 2 * VECTOR_SIZE, 8 * VECTOR_SIZE


@inlined
def _finish(out: Floats, row: int, column: int, sums: Any, floor: np.float32, adds: bool) -> None:
    if adds:
        sums = multiply_add(load(out, (row, column)), spread(1), sums)
    store(out, (row, column), larger(sums, spread(floor)))


@inlined
def _tile(
    left: Floats, right: Floats, bias: Floats, out: Floats, row: int, at: int, floor: np.float32, adds: bool
) -> None:
    a0 = b0 = c0 = d0 = load(bias, (at,))
    a1 = b1 = c1 = d1 = load(bias, (at + VECTOR_SIZE,))
    a, b, c, d = left[row], left[row + 1], left[row + 2], left[row + 3]
    for inner in range(len(right)):
        low, high = load(right, (inner, at)), load(right, (inner, at + VECTOR_SIZE))
        a0, a1 = multiply_add(spread(a[inner]), low, a0), multiply_add(spread(a[inner]), high, a1)
        b0, b1 = multiply_add(spread(b[inner]), low, b0), multiply_add(spread(b[inner]), high, b1)
        c0, c1 = multiply_add(spread(c[inner]), low, c0), multiply_add(spread(c[inner]), high, c1)
        d0, d1 = multiply_add(spread(d[inner]), low, d0), multiply_add(spread(d[inner]), high, d1)
    for index, sums in enumerate((a0, a1, b0, b1, c0, c1, d0, d1)):
        _finish(out, row + index // 2, at + index % 2 * VECTOR_SIZE, sums, floor, adds)


@inlined
def _strip(
    left: Floats, right: Floats, bias: Floats, out: Floats, row: int, at: int, floor: np.float32, adds: bool
) -> None:
    a = b = c = d = e = f = g = h = spread(0)
    for inner in range(len(right)):
        factor, part = spread(left[row, inner]), right[inner][at:]
        a, b = multiply_add(factor, load(part, (0,)), a), multiply_add(factor, load(part, (8,)), b)
        c, d = multiply_add(factor, load(part, (16,)), c), multiply_add(factor, load(part, (24,)), d)
        e, f = multiply_add(factor, load(part, (32,)), e), multiply_add(factor, load(part, (40,)), f)
        g, h = multiply_add(factor, load(part, (48,)), g), multiply_add(factor, load(part, (56,)), h)
    for index, sums in enumerate((a, b, c, d, e, f, g, h)):
        column = at + index * VECTOR_SIZE
        _finish(out, row, column, multiply_add(load(bias, (column,)), spread(1), sums), floor, adds)


@compiled_in_place
def product(left: Floats, right: Floats, bias: Floats, out: Floats, floor: np.float32, adds: bool) -> None:
    """`out = max(left @ right + bias + (out if adds else 0), floor)`, over as many columns as `bias` has.

    `left` may be wider than `right` is long, and `right` and `out` wider than `bias`.
    """
    columns, tiled_rows = len(bias), len(left) - len(left) % TILE_ROWS
    tiled, stripped = columns - columns % TILE_COLUMNS, columns - columns % STRIP_COLUMNS
    for at in range(0, tiled, TILE_COLUMNS):
        for row in range(0, tiled_rows, TILE_ROWS):
            _tile(left, right, bias, out, row, at, floor, adds)
    for row in range(len(left)):
        for at in range(0, stripped if row >= tiled_rows else 0, STRIP_COLUMNS):
            _strip(left, right, bias, out, row, at, floor, adds)
        for column in range(stripped if row >= tiled_rows else tiled, columns):
            value = bias[column] + (out[row, column] if adds else f32(0))
            for inner in range(len(right)):
                value += left[row, inner] * right[inner, column]
            out[row, column] = max(value, floor)


@compiled_in_place
def dots(table: Floats, rows: Ints, vector: Floats, found: Floats) -> None:
    """`found = table[rows] @ vector`, four rows at a time. The last four may overlap those before."""
    whole = len(vector) - len(vector) % VECTOR_SIZE if len(found) >= 4 else 0
    for group in range(0, len(found) if whole else 0, 4):
        first = max(min(group, len(found) - 4), 0)
        row_a, row_b, row_c, row_d = rows[first], rows[first + 1], rows[first + 2], rows[first + 3]
        a = b = c = d = spread(0)
        for column in range(0, whole, VECTOR_SIZE):
            part = load(vector, (column,))
            a = multiply_add(load(table, (row_a, column)), part, a)
            b = multiply_add(load(table, (row_b, column)), part, b)
            c = multiply_add(load(table, (row_c, column)), part, c)
            d = multiply_add(load(table, (row_d, column)), part, d)
        store_totals(found, (first,), (a, b, c, d))
    for place in range(len(found) if whole < len(vector) else 0):
        value = found[place] if whole else f32(0)
        for column in range(whole, len(vector)):
            value += table[rows[place], column] * vector[column]
        found[place] = value
