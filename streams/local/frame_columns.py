"""One column of a data frame, of any library: which of its rows are equal."""

import random
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from slatepace.engine.arrays import Ints, Mask
from slatepace.engine.numbering import renumber
from slatepace.streams.local.arguments import column_values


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
        if not differs_from(column, firsts.take(numbers)).any():
            return numbers, firsts


def differs_from(column: pl.Series, rows: Ints) -> Mask:
    """Whether each row's value differs from that of its row in `rows`."""
    if column.dtype != pl.List:
        return column.ne_missing(column.gather(rows)).to_numpy()
    # polars compares lists one at a time, five times slower than their entries as one column.
    lengths = column.list.len().cast(pl.Int64).fill_null(-1).to_numpy()
    differs, counts = lengths != lengths.take(rows), np.maximum(lengths, 0)
    starts, entries = counts.cumsum() - counts, column.explode(empty_as_null=False, keep_nulls=False)
    others = np.where(differs, 0, starts.take(rows) - starts).repeat(counts) + np.arange(len(entries))
    differs[starts.searchsorted(np.flatnonzero(differs_from(entries, others)), "right") - 1] = True
    return np.asarray(differs)
