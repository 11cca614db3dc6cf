"""The array types that the engine passes around."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


def best_in_order(values: np.ndarray, count: int) -> Ints:
    """The places of the highest values, highest first. Of equal ones, the earlier comes first.

    >>> best_in_order(np.array([1, 3, 2, 3, 2]), 3).tolist()
    [1, 3, 2]
    """
    least = np.partition(values, -count)[-count] if len(values) > count else -np.inf
    [places] = (values >= least).nonzero()
    return places[(-values[places]).argsort(kind="stable")[:count]]


def padded(rows: Sequence[np.ndarray], blank: float) -> np.ndarray:
    """Rows of unequal length as one table, filled out with `blank`."""
    table = np.full((len(rows), max(map(len, rows))), blank)
    for into, row in zip(table, rows, strict=True):
        into[: len(row)] = row
    return table
