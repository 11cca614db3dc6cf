"""One column of a data frame, of any library: which of its rows are equal."""

import random
from collections.abc import Callable
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from slatepace.engine.arrays import Ints, Mask
from slatepace.engine.numbering import renumber
from slatepace.streams.local.arguments import column_values

ROWS_IN_CACHE = 50_000


def _spelt_out(values: list[Any]) -> pl.Series:
    return pl.Series(list(map(repr, values)), dtype=pl.String)


def comparable(column: nw.Series[Any]) -> pl.Series:
    """A column whose rows are equal where this one's are."""
    if column.dtype == nw.Object:
        return _spelt_out(column_values(column))
    # pandas may have no Arrow to convert it with.
    if column.implementation.is_pandas_like() and not column.dtype.is_nested():
        return pl.Series(column.to_native().factorize()[0])
    return column.to_polars()


def numbered(column: pl.Series) -> tuple[Ints, Ints]:
    """A number for each row's value, in the order of first rows, and the first row of each number."""
    column = _spelt_out(column.to_list()) if column.dtype.is_nested() else column
    while True:
        numbers = (column.hash(random.getrandbits(63)).to_numpy() >> 1).view(np.int64)
        firsts = renumber(numbers)
        # Two values may share a hash, though hardly under the next seed too.
        if not differs_from(column, firsts, numbers).any():
            return numbers, firsts


def differs_from(column: pl.Series, rows: Ints, numbers: Ints) -> Mask:
    """Whether each row's value differs from that in the row `rows[number]`."""
    differs, compare = np.empty(len(column), bool), _comparer(column.gather(rows))
    for start in range(0, len(column), ROWS_IN_CACHE):
        part = slice(start, start + ROWS_IN_CACHE)
        differs[part] = compare(column[part], numbers[part])
    return differs


def _comparer(originals: pl.Series) -> Callable[[pl.Series, Ints], Mask]:
    if originals.dtype != pl.List:
        return lambda part, numbers: part.ne_missing(originals.gather(numbers)).to_numpy()
    # polars compares lists one at a time, five times slower than their entries as one column.
    lengths, starts, entries = _exploded(originals)
    compare_entries = _comparer(entries)

    def compare(part: pl.Series, numbers: Ints) -> Mask:
        own_lengths, own_starts, own = _exploded(part)
        differs = own_lengths != lengths.take(numbers)
        others = (starts.take(numbers) - own_starts).repeat(own_lengths.clip(0)) + np.arange(len(own))
        if len(entries):
            wrong = np.flatnonzero(compare_entries(own, others.clip(max=len(entries) - 1)))
            differs[own_starts.searchsorted(wrong, "right") - 1] = True
        return np.asarray(differs)

    return compare


def _exploded(lists: pl.Series) -> tuple[Ints, Ints, pl.Series]:
    """Each list's length, or −1 for a null, where its entries start, and all the entries."""
    lengths = lists.list.len().cast(pl.Int64).fill_null(-1).to_numpy()
    counts = lengths.clip(0)
    return lengths, counts.cumsum() - counts, lists.explode(empty_as_null=False, keep_nulls=False)
